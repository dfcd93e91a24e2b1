#pragma once

#include <span>
#include <string_view>
#include <vector>

namespace structjit {

/// A file of kernel_templates/. Both strings end in a null.
struct TemplateFile {
  std::string_view path;
  std::string_view text;
};

/// All of them. The build generates this function.
std::span<const TemplateFile> embedded_templates();

/// The files that `source` includes, directly or not, in the order they are first named.
std::vector<TemplateFile> included_templates(std::string_view source,
                                             std::span<const TemplateFile> available);

}  // namespace structjit
