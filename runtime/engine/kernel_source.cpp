#include "runtime/engine/kernel_source.hpp"

#include <array>

#include "core/dtype.hpp"
#include "core/text.hpp"

namespace structjit {

KernelSource& KernelSource::type(std::string_view name, DType dtype) {
  members_ += concat("  using ", name, " = ", traits_of(dtype).template_name, ";\n");
  return *this;
}

KernelSource& KernelSource::flag(std::string_view name, bool value) {
  members_ += concat("  static constexpr bool ", name, " = ", value ? "true" : "false", ";\n");
  return *this;
}

KernelSource& KernelSource::number(std::string_view name, std::int64_t value) {
  members_ += concat("  static constexpr int ", name, " = ", value, ";\n");
  return *this;
}

KernelSource& KernelSource::enumerator(std::string_view name, std::string_view type,
                                       std::string_view value) {
  members_ += concat("  static constexpr auto ", name, " = ", type, "::", value, ";\n");
  return *this;
}

KernelSource& KernelSource::list(std::string_view name, std::string_view type,
                                 std::span<const int> values) {
  members_ += concat("  static constexpr ", type, " ", name, "{", join(values, ", "), "};\n");
  return *this;
}

KernelSource& KernelSource::instance(std::string_view name, std::string_view body,
                                     std::string_view header) {
  if (!header.empty()) includes_ += concat("#include \"", header, "\"\n");
  members_ += concat("  using ", name, " = ", body, "<Config>;\n");
  return *this;
}

KernelSource& KernelSource::cluster(int blocks) {
  if (blocks > 1) entry_ = "STRUCTJIT_CLUSTER_KERNEL";
  return number("kCluster", blocks);
}

Kernel KernelSource::instantiate(std::string_view header, std::string_view body,
                                 std::string_view name, int threads) const {
  return {.name = std::string(name),
          .source = concat(includes_, "#include \"", header, "\"\nnamespace structjit::kernels {\n",
                           "struct Config {\n", members_, "};\n", entry_, "(", name, ", ", body,
                           "<Config>)\n}\n"),
          .threads = threads};
}

}  // namespace structjit
