#include <cmath>

#include "core/text.hpp"
#include "runtime/ops/common/dense_copies.hpp"
#include "runtime/ops/user_kernel/schema.hpp"

namespace structjit::ops::user_kernel {
namespace {

/// On the CPU, less than this is not worth another thread.
constexpr double kBytesPerTask = 32 << 10;

/// The template around a user's code, and the call of it.
class Wrapper {
 public:
  void add_constant(std::string_view declaration, std::string_view value) {
    constants_.emplace_back(declaration);
    values_.emplace_back(value);
  }
  void add_argument(std::string_view declaration, std::string_view value) {
    parameters_.emplace_back(declaration);
    arguments_.emplace_back(value);
  }

  /// Each part of the user's text is a file of its own in the compiler's messages.
  [[nodiscard]] std::string source(const Definition& definition, bool is_reference, int threads,
                                   std::string_view entry) const {
    const auto start = [&](std::string_view part) {
      return concat("#line 1 \"", definition.name, part, "\"\n");
    };
    // An empty line ends a last line that a backslash continues.
    return concat(
        "#include \"user_kernel/entry.hpp\"\nnamespace structjit::kernels::user::own {\n",
        start(".helpers"), definition.helpers, "\n\n", start(".declarations"), "template <",
        join(constants_, ", "), ">\nvoid structjit_code(", join(parameters_, ", "), ") {\n",
        start(is_reference ? ".reference" : ""),
        is_reference ? definition.reference : definition.code, "\n\n}\n}\n#line 1 \"kernel\"\n",
        "namespace structjit::kernels {\nstruct Config {\nstatic constexpr int kThreads = ",
        threads,
        ";\nstatic void call(const UserKernelArguments& arguments, i64 block, int thread) {\n",
        "user::own::structjit_code<", join(values_, ", "), ">(", join(arguments_, ", "),
        ");\n}\n};\nSTRUCTJIT_KERNEL(", entry, is_reference ? ", UserReference" : ", UserKernel",
        "<Config>)\n}\n");
  }

 private:
  std::vector<std::string> constants_;
  std::vector<std::string> values_;
  std::vector<std::string> parameters_;
  std::vector<std::string> arguments_;
};

Wrapper wrapper_of(const KernelProblem& bucket) {
  const Definition& definition = bucket.definition();
  const std::string_view data = traits_of(bucket.dtype).template_name;
  const std::string_view real = traits_of(real_of(bucket.dtype)).template_name;
  Wrapper wrapper;
  wrapper.add_constant("class T", data);
  wrapper.add_constant("class Real", real);
  for (int i = 0; const Definition::Tensor& tensor : definition.tensors) {
    const std::string_view own = tensor.dtype ? traits_of(*tensor.dtype).template_name : "T";
    wrapper.add_argument(
        concat(tensor.role == Definition::Role::input ? "const " : "", own, "* const __restrict__ ",
               tensor.name),
        concat("static_cast<", tensor.dtype ? own : data, "*>(arguments.tensors[", i++, "])"));
  }
  for (int i = 0; const std::string_view extent : definition.extents)
    wrapper.add_argument(concat("const i64 ", extent), concat("arguments.extents[", i++, "]"));
  for (int i = 0; const Definition::Number& number : definition.numbers) {
    wrapper.add_argument(concat(number.is_real ? "const Real " : "const i64 ", number.name),
                         concat("arguments.", number.is_real ? "reals[" : "integers[", i++, "]"));
  }
  return wrapper;
}

class KernelPlan final : public Plan {
 public:
  KernelPlan(const KernelProblem& bucket, const Config& config, const Target& target)
      : definition_(bucket.definition()),
        is_reference_(bucket.reference),
        is_gpu_(target.kind == DeviceKind::cuda) {
    Wrapper wrapper = wrapper_of(bucket);
    int threads = Arguments::kReferenceThreads;
    if (is_reference_) {
      wrapper.add_argument("const i64 item", "block");
    } else {
      threads = is_gpu_ ? definition_.threads_of(config) : 1;
      for (const auto& [name, first] : definition_.candidates.front().parameters) {
        parameters_.push_back({name, config[name]});
        wrapper.add_constant(concat("int ", name), concat(config[name]));
      }
      wrapper.add_constant("int threads", concat(threads));
      wrapper.add_constant("bool aligned", bucket.unaligned ? "false" : "true");
      wrapper.add_argument("const i64 blocks", "arguments.blocks");
      wrapper.add_argument("const i64 block", "block");
      wrapper.add_argument("const int thread", "thread");
    }
    const std::string entry = concat(definition_.name, is_reference_ ? "_reference" : "_kernel");
    add({entry, wrapper.source(definition_, is_reference_, threads, entry), is_gpu_ ? threads : 0});
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const KernelCall*>(operands);
    if (call.is_idle) return;
    for (const kernels::StridedCopyArguments& reset : call.resets)
      launcher.run({common::copy_problem().operation, {}, {}}, &reset);

    Arguments arguments = call.arguments;
    arguments.blocks = count_blocks(arguments);
    const auto blocks = static_cast<double>(arguments.blocks);
    const double per_task = std::min(kBytesPerTask / (call.bytes + 1), 1.0) * blocks;
    launcher.launch(
        0,
        {is_reference_ && is_gpu_ ? ceil_div(arguments.blocks, Arguments::kReferenceThreads)
                                  : arguments.blocks,
         std::max<std::int64_t>(std::llround(per_task), 1)},
        &arguments);
  }

 private:
  [[nodiscard]] std::int64_t count_blocks(const Arguments& arguments) const {
    Variables variables(definition_, arguments);
    if (is_reference_ && definition_.reference_items.empty()) {
      const auto output = std::ranges::find_if(definition_.tensors, [](const auto& tensor) {
        return tensor.role != Definition::Role::input;
      });
      return static_cast<std::int64_t>(variables.elements_of(*output));
    }
    for (const auto& [name, value] : parameters_) variables.add(name, value);
    const std::string_view what = is_reference_ ? "reference_items" : "the grid";
    const std::int64_t count =
        variables.evaluate(what, is_reference_ ? definition_.reference_items : definition_.grid);
    if (count < 0 || count > kLargestExtent) {
      fail(ErrorCode::invalid_argument, what, " of ", definition_.name, " comes to ", count,
           ", but must be from 0 to 2^52");
    }
    return count;
  }

  const Definition& definition_;
  bool is_reference_;
  bool is_gpu_;
  std::vector<Variable> parameters_;
};

}  // namespace

std::unique_ptr<const Plan> plan(const KernelProblem& bucket, const Config& config,
                                 const Target& target) {
  return std::make_unique<KernelPlan>(bucket, config, target);
}

}  // namespace structjit::ops::user_kernel
