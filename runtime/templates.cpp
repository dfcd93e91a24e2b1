#include "runtime/templates.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace structjit {

std::vector<TemplateFile> included_templates(std::string_view source,
                                             std::span<const TemplateFile> available) {
  std::vector<TemplateFile> found;
  const auto add_includes_of = [&](std::string_view text) {
    constexpr std::string_view kDirective = "#include \"";
    for (auto at = text.find(kDirective); at != std::string_view::npos;
         at = text.find(kDirective)) {
      text.remove_prefix(at + kDirective.size());
      const std::string_view path = text.substr(0, text.find('"'));
      if (std::ranges::find(found, path, &TemplateFile::path) != found.end()) continue;
      const auto file = std::ranges::find(available, path, &TemplateFile::path);
      if (file == available.end()) {
        fail(ErrorCode::compile_failed, "there is no kernel template named ", path);
      }
      found.push_back(*file);
    }
  };
  add_includes_of(source);
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows as it is read.
  for (std::size_t next = 0; next < found.size(); ++next) add_includes_of(found[next].text);
  return found;
}

}  // namespace structjit
