#include "runtime/ops/ldr/call.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "runtime/ops/common/rows.hpp"
#include "runtime/ops/fft/schema.hpp"

namespace structjit::ops::ldr {
namespace {

/// A convolution needs twice as many points.
constexpr std::int64_t kLargestSize = fft::kLongestSignal / 2;

constexpr std::array<Role, kBands> kBandRoles{Role::band, Role::line, Role::band, Role::corner,
                                              Role::corner};

template <class Void>
std::array<const std::optional<TensorView<Void>>*, kBands> members_of(const Bands<Void>& bands) {
  return {&bands.subdiag, &bands.diag, &bands.superdiag, &bands.top_right, &bands.bottom_left};
}

Dims joined(Dims outer, const Dims& inner) {
  for (const std::int64_t extent : inner) outer.push_back(extent);
  return outer;
}

Dims leading(const Dims& dims, int count) {
  return Dims(std::span(dims.begin(), static_cast<std::size_t>(count)));
}

/// Merges the first `axes` axes. Throws an Error that names a stride that prevents it.
std::int64_t batch_stride(const Argument& tensor, int axes) {
  const Dims shape = joined(leading(*tensor.shape, axes), {1});
  const Dims strides = joined(leading(*tensor.strides, axes), {1});
  Argument batch = tensor;
  batch.shape = &shape;
  batch.strides = &strides;
  return tensor.has_elements() ? rows_of(batch).row_stride : 0;
}

}  // namespace

Call::Call(Device device, std::string_view name, const Input& x, Role role)
    : device_(device), dtype_(x.dtype()) {
  Argument tensor(name, &x);
  check_view(tensor, device_);
  if (dtype_ != DType::f32 && dtype_ != DType::f64)
    fail(ErrorCode::invalid_type, name, " is ", dtype_, ", but must be f32 or f64");
  const int batch_axes = x.rank() - (role == Role::lags ? 2 : 1);
  if (batch_axes < 0) {
    fail(ErrorCode::invalid_argument, name, " has shape ", x.shape(), ", but needs ",
         role == Role::lags ? "[..., r, n]" : "[..., n]");
  }
  batch_ = leading(x.shape(), batch_axes);
  size_ = x.shape()[x.rank() - 1];
  if (size_ > kLargestSize) {
    fail(ErrorCode::invalid_argument, name, " has a last extent of ", size_, ", but ", kLargestSize,
         " is the most");
  }
  if (role == Role::lags) rank_ = x.shape()[batch_axes];
  x_ = admit(tensor, role);
}

Array Call::vectors(std::string_view name, const Input& view) {
  if (view.rank() != 2) {
    fail(ErrorCode::invalid_argument, name, " has shape ", view.shape(), ", but needs [r, ", size_,
         "]");
  }
  if (!rank_) rank_ = view.shape()[0];
  return input(name, view, Role::vectors);
}

Array Call::input(std::string_view name, const Input& view, Role role) {
  return admit({name, &view}, role);
}

MaybeArray Call::input(std::string_view name, const Input* view, Role role) {
  if (view == nullptr) return {};
  return input(name, *view, role);
}

Array Call::indices(std::string_view name, const TensorView<const std::int32_t>& view) {
  Argument tensor(name, &indices_.emplace(view.untyped()));
  check_index_view(tensor, device_);
  check_shape(tensor, {size_}, "to match the data");
  return array_of(tensors_.emplace_back(tensor), Role::line);
}

Operator Call::displacement(const BandNames& names, const Displacement<void>& a) {
  if (const Shift* shift = std::get_if<Shift>(&a)) return {shift->corner};
  Operator result;
  const auto views = members_of(std::get<Bands<const void>>(a));
  for (std::size_t band = 0; band < kBands; ++band)
    if (*views[band]) result.bands[band] = input(names[band], **views[band], kBandRoles[band]);
  return result;
}

Array Call::output(std::string_view name, const Output& view, Role role) {
  return admit({name, &view}, role);
}

MaybeArray Call::output(std::string_view name, const std::optional<Output>& view, Role role) {
  return view ? MaybeArray(output(name, *view, role)) : std::nullopt;
}

BandArrays Call::outputs(const BandNames& names, const Bands<void>& views, const Operator& of) {
  BandArrays result;
  for (std::size_t band = 0; band < kBands; ++band) {
    const std::optional<Output>& view = *members_of(views)[band];
    if (view && !of.bands[band])
      fail(ErrorCode::invalid_argument, names[band],
           " is given, but the operator has no such part");
    result[band] = output(names[band], view, kBandRoles[band]);
  }
  return result;
}

Array Call::admit(Argument tensor, Role role) {
  check_view(tensor, device_);
  if (!tensors_.empty()) check_dtype(tensor, tensors_.front());
  Dims shape = role == Role::rows || role == Role::lags ? batch_ : Dims{};
  if (role == Role::lags || role == Role::vectors) shape.push_back(*rank_);
  if (role != Role::corner)
    shape.push_back(role == Role::band ? std::max<std::int64_t>(size_ - 1, 0) : size_);
  check_shape(tensor, shape,
              role == Role::corner ? "a single number" : "to match the other tensors");
  if (tensor.is_output) {
    for (const Argument& other : tensors_) check_disjoint(tensor, {&other});
  }
  return array_of(tensors_.emplace_back(tensor), role);
}

Array Call::array_of(const Argument& tensor, Role role) const {
  Array array{const_cast<void*>(tensor.data), tensor.dtype, {1, 1, 1, 1}, {}};
  const auto take = [&](Axis axis, int from_end) {
    array.shape[axis] = (*tensor.shape)[tensor.rank() - from_end];
    array.strides[axis] = (*tensor.strides)[tensor.rank() - from_end];
  };
  if (role != Role::corner) take(kPosition, 1);
  if (role == Role::lags || role == Role::vectors) take(kRank, 2);
  if (role == Role::rows || role == Role::lags) {
    array.shape[kBatch] = element_count(batch_);
    array.strides[kBatch] = batch_stride(tensor, batch_.size());
  }
  return array;
}

}  // namespace structjit::ops::ldr
