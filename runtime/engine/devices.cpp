#include <structjit/device.hpp>

#include "runtime/core/log.hpp"
#include "runtime/cpu/cpu.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit {
namespace {

/// Calls `use`, and logs why if that fails.
template <class Use>
void unless_unusable(const Use& use) {
  try {
    use();
  } catch (const Error& error) {
    log(LogLevel::info, error.what());
  }
}

std::vector<Device> usable_gpus() {
  int count = 0;
  unless_unusable([&] { count = cuda::device_count(); });
  std::vector<Device> gpus;
  for (int index = 0; index < count; ++index) {
    unless_unusable([&] {
      cuda::backend(index);
      gpus.push_back(Device::cuda(index));
    });
  }
  return gpus;
}

}  // namespace

Backend& backend_of(Device device) {
  if (device.kind == DeviceKind::cuda) return cuda::backend(device.index);
  if (device != Device::cpu()) {
    fail(ErrorCode::invalid_argument, "device is ", device, ", but the CPU's index must be 0");
  }
  return cpu::backend();
}

DeviceInfo device_info(Device device) {
  Backend& backend = backend_of(device);
  return {backend.target().model, backend.target().architecture, backend.processors()};
}

std::vector<Device> devices() {
  std::vector<Device> usable = usable_gpus();
  unless_unusable([&] {
    device_info(Device::cpu());
    usable.push_back(Device::cpu());
  });
  return usable;
}

Device best_device() {
  const std::vector<Device> gpus = usable_gpus();
  return gpus.empty() ? Device::cpu() : gpus.front();
}

}  // namespace structjit
