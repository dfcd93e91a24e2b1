#pragma once

#include <string_view>
#include <vector>

#include <structjit/ldr.hpp>

#include "core/tensor_checks.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/ops/ldr/krylov.hpp"

namespace structjit::ops::ldr {

using Input = TensorView<const void>;
using Output = TensorView<void>;

/// What a tensor holds, in a call whose data is [..., n] and which has r vectors.
enum class Role {
  rows,     ///< [..., n].
  lags,     ///< [..., r, n].
  vectors,  ///< [r, n].
  line,     ///< [n].
  band,     ///< [n - 1].
  corner,   ///< [].
};

using BandNames = std::array<std::string_view, kBands>;

/// Checks a call's tensors one by one, and gives them as Arrays. Inputs come first.
class Call {
 public:
  /// `x` sets the type, the batch and n.
  Call(Device device, std::string_view name, const Input& x, Role role);

  [[nodiscard]] const Array& x() const { return x_; }

  /// The first of these sets r, if `x` has not.
  Array vectors(std::string_view name, const Input& view);
  Array input(std::string_view name, const Input& view, Role role);
  MaybeArray input(std::string_view name, const Input* view, Role role);
  Array indices(std::string_view name, const TensorView<const std::int32_t>& view);
  Operator displacement(const BandNames& names, const Displacement<void>& a);

  Array output(std::string_view name, const Output& view, Role role);
  MaybeArray output(std::string_view name, const std::optional<Output>& view, Role role);
  BandArrays outputs(const BandNames& names, const Bands<void>& views, const Operator& of);

  /// Serves the call, whose `steps` take a Workspace.
  template <class Steps>
  void execute(const Stream& stream, const Steps& steps) const {
    structjit::execute(stream, [&](Launcher& launcher) { steps(Workspace{launcher, dtype_}); });
  }

 private:
  Array admit(Argument tensor, Role role);
  [[nodiscard]] Array array_of(const Argument& tensor, Role role) const;

  Device device_;
  DType dtype_;
  Dims batch_;
  std::int64_t size_ = 0;
  std::optional<std::int64_t> rank_;
  std::vector<Argument> tensors_;
  std::optional<Input> indices_;
  Array x_{};
};

}  // namespace structjit::ops::ldr
