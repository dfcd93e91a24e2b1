#include "cache/kernel_entry.hpp"

#include <nlohmann/json.hpp>

#include "cache/document.hpp"

namespace structjit::cache {

std::string to_json(const KernelFacts& facts) {
  return to_text({{"kernel", facts.kernel},
                  {"target", facts.target},
                  {"library_version", facts.library_version},
                  {"compiler", facts.compiler},
                  {"compiler_version", facts.compiler_version},
                  {"source", facts.source},
                  {"templates", facts.templates},
                  {"flags", facts.flags}});
}

std::optional<KernelFacts> kernel_facts_from_json(std::string_view json) {
  try {
    const Json fields = parse_document(json, 1);
    return KernelFacts{text_at(fields, "kernel"),
                       text_at(fields, "target"),
                       text_at(fields, "library_version"),
                       text_at(fields, "compiler"),
                       count_at(fields, "compiler_version"),
                       text_at(fields, "source"),
                       text_at(fields, "templates"),
                       texts_at(fields, "flags")};
  } catch (const Error&) {
    return {};
  }
}

}  // namespace structjit::cache
