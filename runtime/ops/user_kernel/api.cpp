#include "runtime/engine/call.hpp"
#include "runtime/ops/user_kernel/schema.hpp"

namespace structjit::ops::user_kernel {
namespace {

using namespace parameters;
using Role = Definition::Role;

/// `definition` has the text, and then the numbers. The tensors in place are among `outputs`.
constexpr std::array kParameters{function("definition"), function("inputs").optional(),
                                 function("outputs").with(&Parameter::role, SJ_OUTPUT).not_saved()};
using Slots = Args<kParameters>;

constexpr std::int64_t kUnknown = -1;

/// Matches the arguments of a call with its kernel's declarations.
class Binding {
 public:
  Binding(const Call& call, const UserCode& code)
      : call_(call), definition_(Definition::of(code)), own_{default_arguments(definition_)} {
    problem_.code = &code;
    std::ranges::fill(own_.arguments.extents, kUnknown);
    const std::span<const sj_arg> numbers = call.list(Slots::slot("definition")).subspan(1);
    check_repeats(numbers);
    for (const sj_arg& number : numbers)
      if (number.kind != SJ_ABSENT) bind_number(number);
    check_declared(Slots::slot("inputs"), "input");
    check_declared(Slots::slot("outputs"), "output");
    for (std::size_t i = 0; i < definition_.tensors.size(); ++i) bind_tensor(i);
    bind_extents();
  }

  void run() const {
    if (call_.writes()) execute(call_.stream(), kKernel.erase(problem_), &own_);
  }

 private:
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(ErrorCode::invalid_argument, "the kernel ", definition_.name, " ", parts...);
  }

  static std::size_t slot_of(const Definition::Tensor& tensor) {
    return tensor.role == Role::input ? Slots::slot("inputs") : Slots::slot("outputs");
  }

  void check_repeats(std::span<const sj_arg> parts) const {
    for (std::size_t i = 0; i < parts.size(); ++i) {
      for (const sj_arg& earlier : parts.first(i)) {
        if (parts[i].kind != SJ_ABSENT && earlier.kind != SJ_ABSENT &&
            std::string_view(parts[i].name) == earlier.name)
          refuse("is given ", excerpt(earlier.name), " twice");
      }
    }
  }

  void check_declared(std::size_t slot, std::string_view noun) const {
    check_repeats(call_.list(slot));
    for (const sj_arg& part : call_.list(slot)) {
      if (part.kind == SJ_ABSENT) continue;
      const auto declared = std::ranges::find(definition_.tensors, std::string_view(part.name),
                                              &Definition::Tensor::name);
      if (declared == definition_.tensors.end() || slot_of(*declared) != slot)
        refuse("has no ", noun, " \"", excerpt(part.name), "\"");
      if (part.kind != SJ_TENSOR) fail(ErrorCode::invalid_type, part.name, " must be a tensor");
    }
  }

  /// Null if it is no extent's name.
  kernels::i64* extent_named(std::string_view name) {
    const auto found = std::ranges::find(definition_.extents, name);
    if (found == definition_.extents.end()) return nullptr;
    return own_.arguments.extents + (found - definition_.extents.begin());
  }

  void bind_number(const sj_arg& given) {
    const std::string_view name = given.name;
    const auto declared = std::ranges::find(definition_.numbers, name, &Definition::Number::name);
    kernels::i64* const extent = extent_named(name);
    if (extent == nullptr && declared == definition_.numbers.end())
      refuse("has no number \"", excerpt(name), "\"");
    const bool is_real = extent == nullptr && declared->is_real;
    if (given.kind != SJ_INTEGER && (given.kind != SJ_REAL || !is_real))
      fail(ErrorCode::invalid_type, name, " must be ", is_real ? "a number" : "an integer");
    if (extent != nullptr) {
      if (given.integer < 0) refuse("is given ", given.integer, " for the extent ", name);
      *extent = given.integer;
      return;
    }
    const auto position = declared - definition_.numbers.begin();
    own_.arguments.integers[position] = given.integer;
    own_.arguments.reals[position] =
        given.kind == SJ_REAL ? given.real : static_cast<double>(given.integer);
  }

  void bind_tensor(std::size_t position) {
    const Definition::Tensor& declared = definition_.tensors[position];
    const std::span<const Call::Tensor> given = call_.tensors_in(slot_of(declared));
    const auto found = std::ranges::find(given, declared.name,
                                         [](const Call::Tensor& own) { return own.argument.name; });
    if (found == given.end()) refuse("needs ", declared.name);
    const Argument& tensor = found->argument;
    bind_type(declared, tensor);
    bind_shape(declared, tensor);
    std::int64_t count = 1;
    for (int axis = tensor.rank() - 1; axis >= 0 && tensor.has_elements(); --axis) {
      if (tensor.extent(axis) > 1 && found->strides[axis] != count)
        fail(ErrorCode::unsupported_layout, tensor.name, " is not dense");
      count *= tensor.extent(axis);
    }
    own_.arguments.tensors[position] = const_cast<void*>(tensor.data);
    own_.bytes += static_cast<double>(count * size_of(tensor.dtype));
    problem_.unaligned |= reinterpret_cast<std::uintptr_t>(tensor.data) % 16 != 0;
  }

  void bind_type(const Definition::Tensor& declared, const Argument& tensor) {
    if (declared.dtype) {
      check_dtype(tensor, *declared.dtype);
    } else if (first_of_t_ != nullptr) {
      check_dtype(tensor, *first_of_t_);
    } else if (kReals.has(tensor.dtype)) {
      first_of_t_ = &tensor;
      problem_.dtype = tensor.dtype;
    } else {
      fail(ErrorCode::invalid_type, tensor.name, " is ", tensor.dtype,
           ", but must be f32, f64, f16 or bf16");
    }
  }

  void bind_shape(const Definition::Tensor& declared, const Argument& tensor) {
    const auto mismatch = [&](const std::string& detail) {
      fail(ErrorCode::invalid_argument, tensor.name, " has shape ", *tensor.shape,
           ", but is declared [", join(declared.axes, ", "), "]", detail);
    };
    if (tensor.rank() != std::ssize(declared.axes)) mismatch("");
    for (int axis = 0; const std::string_view name : declared.axes) {
      const std::int64_t own = tensor.extent(axis++);
      kernels::i64* const extent = extent_named(name);
      if (extent != nullptr && *extent == kUnknown) *extent = own;
      if (extent != nullptr && *extent != own) mismatch(concat(", and ", name, " is ", *extent));
      if (extent == nullptr && evaluate("an axis", name, {}) != own) mismatch("");
    }
  }

  void bind_extents() {
    for (std::size_t i = 0; i < kExtents.size(); ++i) {
      const std::int64_t extent = i < definition_.extents.size() ? own_.arguments.extents[i] : 1;
      if (extent == kUnknown) refuse("needs ", definition_.extents[i]);
      if (extent > kLargestExtent) refuse("takes no ", definition_.extents[i], " past 2^52");
      problem_.*kExtents[i] = std::max<std::int64_t>(extent, 1);
      problem_.empty |= extent == 0;
    }
  }

  const Call& call_;
  const Definition& definition_;
  KernelCall own_;
  KernelProblem problem_{};
  const Argument* first_of_t_ = nullptr;
};

void run(const Call& call) {
  const std::span<const sj_arg> parts = call.list(Slots::slot("definition"));
  if (parts.empty() || parts[0].kind != SJ_TEXT || parts[0].pointer == nullptr)
    fail(ErrorCode::invalid_type, "definition must start with its text");
  Binding(call, UserCode::of("definition", {}, static_cast<const char*>(parts[0].pointer))).run();
}

constexpr Schema kSchema{"kernel", kReals, kParameters, run};

}  // namespace

extern constinit const Family kFamily{{&kKernel}, {&kSchema}};

}  // namespace structjit::ops::user_kernel
