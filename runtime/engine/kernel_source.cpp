#include "runtime/engine/kernel_source.hpp"

#include <array>

#include "core/dtype.hpp"
#include "core/text.hpp"
#include "runtime/engine/user_code.hpp"

namespace structjit {
namespace {

/// A path through a user's function that returns nothing must not compile.
constexpr std::string_view kRequireReturn =
    "#ifdef __CUDACC__\n#pragma nv_diag_error 940\n"
    "#else\n#pragma clang diagnostic error \"-Wreturn-type\"\n#endif\n";

std::string declare_captures(const UserCode& code) {
  using Kind = UserCode::Capture::Kind;
  std::string lines;
  std::array<int, 3> counts{};
  for (const auto& [name, kind, dtype, rank, has_gradient] : code.captures()) {
    const std::string reader = kind != Kind::tensor
                                   ? (kind == Kind::integer ? "integer" : "real")
                                   : concat("template tensor<", traits_of(dtype).template_name,
                                            ", ", rank, has_gradient ? ", true>" : ", false>");
    lines += concat("[[maybe_unused]] const auto ", name, " = structjit_context.", reader, "(",
                    counts.at(static_cast<std::size_t>(kind))++, ");\n");
  }
  return lines;
}

}  // namespace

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

KernelSource& KernelSource::function(std::string_view name, const Signature& signature,
                                     const UserCode* code) {
  members_ += concat("  using ", name, " = user::", code != nullptr ? name : "NoFunction", ";\n");
  flag(concat("kHas", name), code != nullptr);
  if (code == nullptr) return *this;
  int gradient_reads = 0;
  for (const UserCode::Capture& capture : code->captures())
    gradient_reads += capture.has_gradient ? code->mentions(capture.name) : 0;
  if (functions_.empty()) functions_ = concat("#include \"kit/user/math.hpp\"\n", kRequireReturn);
  // The empty line ends a last line that a backslash continues.
  functions_ += concat(
      "namespace structjit::kernels::user {\nstruct ", name,
      " {\nstatic constexpr int kGradientReads = ", gradient_reads,
      ";\ntemplate <class Real, class Context>\n__attribute__((always_inline)) static ",
      signature.result, " call(Context& structjit_context, ", signature.arguments,
      ") {\n#line 1 \"the captures of ", signature.what, "\"\n", declare_captures(*code),
      "#line 1 \"", signature.what, "\"\n", code->body(), "\n\n}\n};\n}\n#line 1 \"kernel\"\n");
  return *this;
}

KernelSource& KernelSource::cluster(int blocks) {
  if (blocks > 1) entry_ = "STRUCTJIT_CLUSTER_KERNEL";
  return number("kCluster", blocks);
}

KernelInstance KernelSource::instantiate(std::string_view header, std::string_view body,
                                         std::string_view name, int threads) const {
  return {.name = std::string(name),
          .source = concat(includes_, "#include \"", header, "\"\n", functions_,
                           "namespace structjit::kernels {\n", "struct Config {\n", members_,
                           "};\n", entry_, "(", name, ", ", body, "<Config>)\n}\n"),
          .threads = threads};
}

}  // namespace structjit
