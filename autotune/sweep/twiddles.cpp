#include "autotune/sweep/twiddles.hpp"

#include <algorithm>
#include <cmath>

#include "autotune/sweep/task.hpp"
#include "runtime/ops/learned/saved_butterfly.hpp"

namespace structjit::sweep {
namespace {

std::span<float> parts_of(std::vector<c64>& twiddle) {
  return {reinterpret_cast<float*>(twiddle.data()), 2 * twiddle.size()};
}

void round_to_f16(std::span<float> parts) {
  for (float& part : parts) {
    f16 stored{};
    write_element(DType::f16, &stored, 0, part);
    part = static_cast<float>(read_element(DType::f16, &stored, 0).real());
  }
}

void round_to_int8(std::span<float> parts) {
  const auto [least, most] = std::ranges::minmax(parts);
  const float step = std::max(-least, most) / 127;
  for (float& part : parts) part = std::round(part / step) * step;
}

}  // namespace

LearnedButterfly Twiddles::get(Origin origin, bool inverse) {
  LearnedButterfly butterfly{ops::learned::checked_size("a butterfly's size", size_)};
  // Training keeps the twiddle, its gradient and two moments, and has copies on the device.
  constexpr double kMostCopies = 8;
  require_host_memory(kMostCopies * static_cast<double>(2 * size_ * butterfly.shape()[2]) *
                      sizeof(c64));
  if (origin == Origin::learned) {
    std::optional<LearnedButterfly>& trained = trained_[inverse ? 1 : 0];
    if (!trained) trained = learn_fft(stream_, size_, {inverse, training_});
    return *trained;
  }
  butterfly.twiddle = ops::learned::HostFourier(size_, inverse).twiddle();
  if (origin == Origin::f16) round_to_f16(parts_of(butterfly.twiddle));
  if (origin == Origin::int8) round_to_int8(parts_of(butterfly.twiddle));
  return butterfly;
}

}  // namespace structjit::sweep
