#include "runtime/ops/fft/signals.hpp"

#include <array>
#include <limits>

#include "core/text.hpp"

namespace structjit::ops::fft {

SignalPair signals_of(const Argument& first, const Argument& second, int axis) {
  struct Run {
    std::int64_t extent = 1;
    std::int64_t first_stride = 0;
    std::int64_t second_stride = 0;
  };
  const auto stride = [](const Argument& tensor, int along) {
    return tensor.has_elements() ? (*tensor.strides)[along] : 0;
  };
  std::array<Run, 2> runs{};
  std::size_t used = 0;
  for (int other = first.rank() - 1; other >= 0; --other) {
    const Run own{(*first.shape)[other], stride(first, other), stride(second, other)};
    if (other == axis || own.extent == 1) continue;
    Run& last = runs[used == 0 ? 0 : used - 1];
    if (used > 0 && own.first_stride == last.extent * last.first_stride &&
        own.second_stride == last.extent * last.second_stride) {
      last.extent *= own.extent;
    } else if (used < runs.size()) {
      runs[used++] = own;
    } else {
      fail(ErrorCode::unsupported_layout, first.name, " has strides ", *first.strides, " and ",
           second.name, " has strides ", *second.strides, ", but the axes other than ", axis,
           " must merge into two");
    }
  }
  const auto& [inner, outer] = runs;
  const auto signals = [&](const Argument& tensor, std::int64_t Run::* own_stride) {
    const std::int64_t length =
        std::min<std::int64_t>((*tensor.shape)[axis], std::numeric_limits<int>::max());
    return kernels::Signals{const_cast<void*>(tensor.data), outer.*own_stride, inner.*own_stride,
                            length == 1 ? 1 : stride(tensor, axis), static_cast<int>(length)};
  };
  return {{outer.extent, inner.extent},
          signals(first, &Run::first_stride),
          signals(second, &Run::second_stride)};
}

kernels::Signals dense_signals(const void* data, kernels::SignalCount count, std::int64_t length) {
  return {const_cast<void*>(data), count.inner * length, length, 1, static_cast<int>(length)};
}

}  // namespace structjit::ops::fft
