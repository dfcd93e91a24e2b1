#include "runtime/ops/common/user_function.hpp"

#include <limits>
#include <memory_resource>

#include "core/arithmetic.hpp"
#include "runtime/ops/common/trial_data.hpp"

namespace structjit::ops::common {
namespace {

using Capture = UserCode::Capture;
using kernels::RoundSumsArguments;
using kernels::Summation;

constexpr std::int64_t kLargestInt = std::numeric_limits<int>::max();

kernels::CapturedTensor captured(const Argument& tensor) {
  if (!tensor.has_elements()) {
    fail(ErrorCode::invalid_argument, "the captured tensor ", tensor.name, " has shape ",
         *tensor.shape, ", so there is no element to read");
  }
  kernels::CapturedTensor own{static_cast<const char*>(tensor.data), nullptr, {}, {1, 1, 1, 1}};
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.extent(axis) > kLargestInt) {
      fail(ErrorCode::invalid_argument, "the captured tensor ", tensor.name, " has shape ",
           *tensor.shape, ", but each extent must be below 2^31");
    }
    own.extents[axis] = static_cast<int>(tensor.extent(axis));
    own.strides[axis] = broadcast_stride(tensor, axis, tensor.rank()) * size_of(tensor.dtype);
  }
  if (tensor.rank() > 0 && std::abs(own.strides[tensor.rank() - 1]) > kLargestInt)
    fail(ErrorCode::unsupported_layout, "the last stride of ", tensor.name, " is too long");
  return own;
}

kernels::CapturedInteger captured(const sj_arg& integer) {
  if (integer.integer > kLargestInt || integer.integer < -kLargestInt) {
    fail(ErrorCode::invalid_argument, "the captured integer ", integer.name, " is ",
         integer.integer, ", but must fit an int; capture a tensor of int64 instead");
  }
  const auto value = static_cast<int>(integer.integer);
  if (value == 0) return {};
  return {value, value < 0 ? -1 : 1, kernels::Reciprocal::of(std::abs(value))};
}

auto name_of(const Call::Tensor& tensor) { return tensor.argument.name; }

void check_gradients(std::string_view what, std::span<const sj_arg> parts,
                     std::span<const Call::Tensor> tensors,
                     std::span<const Call::Tensor> gradients) {
  for (const sj_arg& part : parts) {
    if (part.kind == SJ_ABSENT) continue;
    if (part.kind != SJ_TENSOR || std::ranges::count(tensors, part.name, name_of) == 0 ||
        std::ranges::count(gradients, part.name, name_of) > 1) {
      fail(ErrorCode::invalid_argument, "grad_", what, " has \"", excerpt(part.name),
           "\", but takes one tensor for each of some tensors that ", what, " captures");
    }
  }
}

}  // namespace

RoundSumsArguments gradient_of(const Argument& tensor, const Argument& gradient) {
  check_dtype(gradient, tensor);
  check_shape(gradient, *tensor.shape, "that of the captured tensor");
  static_assert(static_cast<int>(RoundSumsArguments::Type::bf16) == static_cast<int>(DType::bf16));
  return {captured(gradient), gradient.rank(),
          static_cast<RoundSumsArguments::Type>(gradient.dtype), element_count(*gradient.shape)};
}

void bind_function(const Call& call, std::size_t slot, BoundFunction& function) {
  const std::string_view what = call.function().slots[slot].name;
  const std::size_t gradient_slot = slot + call.function().schema.parameters.size();
  const std::span<const Call::Tensor> tensors = call.tensors_in(slot);
  const std::span<const Call::Tensor> gradients = call.tensors_in(gradient_slot);
  check_gradients(what, call.list(gradient_slot), tensors, gradients);
  if (!call.has(slot)) return;

  const std::span<const sj_arg> parts = call.list(slot);
  if (parts.empty() || parts[0].kind != SJ_TEXT || parts[0].pointer == nullptr)
    fail(ErrorCode::invalid_type, what, " must start with its code, as text");
  // Only a list that is too long, and will be refused, reaches the heap.
  constexpr std::size_t kMostParts =
      1 + kernels::kMostCapturedTensors + 2 * kernels::kMostCapturedNumbers;
  alignas(Capture) std::array<std::byte, kMostParts * sizeof(Capture)> room;
  std::pmr::monotonic_buffer_resource stack(room.data(), room.size());
  std::pmr::vector<Capture> captures(&stack);
  captures.reserve(parts.size());
  for (const Call::Tensor& tensor : tensors) {
    captures.push_back({name_of(tensor), Capture::Kind::tensor, tensor.argument.dtype,
                        tensor.argument.rank(),
                        std::ranges::count(gradients, name_of(tensor), name_of) > 0});
  }
  for (const sj_arg& part : parts.subspan(1)) {
    if (part.kind == SJ_INTEGER || part.kind == SJ_REAL) {
      captures.push_back(
          {part.name, part.kind == SJ_REAL ? Capture::Kind::real : Capture::Kind::integer});
    } else if (part.kind != SJ_TENSOR && part.kind != SJ_ABSENT) {
      fail(ErrorCode::invalid_type, "the capture ", excerpt(part.name), " of ", what,
           " must be a tensor, an integer or a real");
    }
  }
  // It checks how many there are of each kind.
  function.code = &UserCode::of(what, captures, static_cast<const char*>(parts[0].pointer));

  for (std::size_t number = 0; const Call::Tensor& tensor : tensors) {
    function.captures.tensors[number] = captured(tensor.argument);
    const auto gradient = std::ranges::find(gradients, name_of(tensor), name_of);
    if (gradient != gradients.end())
      function.gradients.at(number) = gradient_of(tensor.argument, gradient->argument);
    ++number;
  }
  for (std::size_t integers = 0, reals = 0; const sj_arg& part : parts) {
    if (part.kind == SJ_INTEGER) function.captures.integers[integers++] = captured(part);
    if (part.kind != SJ_REAL) continue;
    function.captures.floats[reals] = static_cast<float>(part.real);
    function.captures.doubles[reals++] = part.real;
  }
}

bool has_gradients(const UserCode* code) {
  return code != nullptr && std::ranges::any_of(code->captures(), &Capture::has_gradient);
}

CaptureSums::CaptureSums(DType data, bool repeatable, const Target& target)
    : is_gpu_(target.kind == DeviceKind::cuda) {
  if (is_gpu_ && is_16_bit(data)) summation_ = Summation::f32;
  if (repeatable) summation_ = data == DType::f64 ? Summation::exact_f64 : Summation::exact_f32;
}

void CaptureSums::add_to(KernelSource& source) const {
  constexpr std::array kNames{"f32", "f64", "exact_f32", "exact_f64"};
  source.enumerator("kSummation", "Summation", kNames.at(static_cast<std::size_t>(summation_)));
}

KernelInstance CaptureSums::rounding_kernel() const {
  KernelSource source;
  add_to(source);
  if (!is_gpu_ && summation_ == Summation::f64)
    return source.instantiate("kit/user/cpu/round_rows.hpp", "RoundRows", "capture_gradient");
  return source.instantiate("kit/user/round_sums.hpp", "RoundSums", "capture_gradient",
                            is_gpu_ ? RoundSumsArguments::kThreads : 0);
}

void* CaptureSums::clear(const RoundSumsArguments& gradient, Launcher& launcher) const {
  constexpr std::array<std::int64_t, 4> kBytes{sizeof(float), sizeof(double),
                                               sizeof(kernels::ExactSum<float>),
                                               sizeof(kernels::ExactSum<double>)};
  const std::int64_t bytes = gradient.count * kBytes.at(static_cast<std::size_t>(summation_));
  void* sums = launcher.scratch(bytes);
  launcher.fill(sums, 0, bytes);
  return sums;
}

void CaptureSums::round(RoundSumsArguments gradient, void* sums, std::size_t kernel,
                        Launcher& launcher) {
  constexpr std::int64_t kBlocksPerTask = 64;
  gradient.gradient.sums = sums;
  launcher.launch(kernel, {ceil_div(gradient.count, RoundSumsArguments::kThreads), kBlocksPerTask},
                  &gradient);
}

void CaptureSums::clear(const BoundFunction& function, kernels::Captures& captures,
                        Launcher& launcher) const {
  for (std::size_t number = 0; const RoundSumsArguments& gradient : function.gradients)
    captures.tensors[number++].sums = clear(gradient, launcher);
}

void CaptureSums::round(const BoundFunction& function, const kernels::Captures& captures,
                        std::size_t kernel, Launcher& launcher) {
  for (std::size_t number = 0; const RoundSumsArguments& gradient : function.gradients)
    round(gradient, captures.tensors[number++].sums, kernel, launcher);
}

MadeUpFunction::MadeUpFunction(const char* parameter, const UserCode* code, Trial& trial,
                               std::int64_t positions)
    : parameter_(parameter), gradient_parameter_(concat(Schema::kGradientPrefix, parameter)) {
  if (code == nullptr) return;
  parts_.push_back(detail::Arg::text("code", texts_.emplace_back(code->body()).c_str()));
  for (const Capture& capture : code->captures()) {
    const char* name = texts_.emplace_back(capture.name).c_str();
    if (capture.kind == Capture::Kind::integer) parts_.emplace_back(name, 1);
    if (capture.kind == Capture::Kind::real) parts_.emplace_back(name, 1.0);
    if (capture.kind != Capture::Kind::tensor) continue;

    // No value is 0, which might be a divisor.
    const std::int64_t length = std::max<std::int64_t>(capture.rank <= 2 ? positions : 0, 4096);
    Dims shape;
    for (int axis = 0; axis < capture.rank; ++axis)
      shape.push_back(axis + 1 < capture.rank ? 16 : length);
    const std::int64_t count = element_count(shape);
    const Trial::Input values = trial.input(capture.dtype, count, [&](std::mt19937_64& random) {
      return is_index(capture.dtype) ? 1 : (2 + draw_data(random).real()) / 1024;
    });
    const auto view = [&](const void* data) -> const auto& {
      return views_.emplace_back(trial.device(), capture.dtype, data, shape,
                                 contiguous_strides(shape));
    };
    parts_.emplace_back(name, view(values.data));
    if (capture.has_gradient)
      gradients_.emplace_back(name, view(trial.unchecked_output(capture.dtype, count)));
  }
}

std::array<detail::Arg, 2> MadeUpFunction::args() const {
  using detail::Arg;
  return {parts_.empty() ? Arg() : Arg::list(parameter_, parts_),
          gradients_.empty() ? Arg() : Arg::list(gradient_parameter_.c_str(), gradients_)};
}

}  // namespace structjit::ops::common
