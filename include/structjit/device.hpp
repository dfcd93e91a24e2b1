#pragma once

#include <string>
#include <vector>

#include <structjit/export.hpp>

namespace structjit {

enum class DeviceKind { cpu, cuda };

/// Names a device. Making one loads and checks nothing.
struct Device {
  DeviceKind kind = DeviceKind::cpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {DeviceKind::cuda, index}; }

  friend bool operator==(const Device&, const Device&) = default;
};

/// "cpu" or "cuda:N".
STRUCTJIT_API std::string to_string(Device device);

struct DeviceInfo {
  std::string model;         ///< "NVIDIA H100 80GB HBM3"
  std::string architecture;  ///< What kernels are compiled for: "sm_90a", "znver3".
  int processors = 0;        ///< Multiprocessors, or the CPU cores this process may use.
};

/// Throws an Error that says what is missing if the device cannot be used.
STRUCTJIT_API DeviceInfo device_info(Device device);

/// The usable devices, GPUs first. This initialises the CUDA driver, where there is one.
STRUCTJIT_API std::vector<Device> devices();

/// The first usable GPU, or else the CPU.
STRUCTJIT_API Device best_device();

}  // namespace structjit
