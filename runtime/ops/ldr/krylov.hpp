#pragma once

#include "runtime/ops/ldr/algebra.hpp"

// Every Krylov product, and every gradient of one, is a derivative of one number:
//
//     the sum over b, i and k of w[b, i, k] * dot(u[b], A^k v[i]).
//
// That by w is Kr(A, v)^T u, and that by u is Kr(A, v) w. So each kind of operator has one method.
namespace structjit::ops::ldr {

/// In the order of the members of Bands.
enum Band : std::size_t { kSubdiag, kDiag, kSuperdiag, kTopRight, kBottomLeft, kBands };

using BandArrays = std::array<MaybeArray, kBands>;

/// A shift with this corner, or else bands.
struct Operator {
  std::optional<double> shift{};
  BandArrays bands{};

  [[nodiscard]] OperatorKind kind() const;
};

/// u is [batch, 1, 1, n], v is [1, r, 1, n] and w is [batch, r, 1, lags]. One of u and w may be
/// absent, if only the derivative by it is wanted.
struct KrylovForm {
  Operator a;
  MaybeArray u;
  Array v;
  MaybeArray w;
};

/// Where to write them. Those that are absent are not computed.
struct Derivatives {
  MaybeArray u{};
  MaybeArray v{};
  MaybeArray w{};
  BandArrays bands{};
};

/// Takes the method that suits the operator. There are n lags.
void differentiate(const Workspace& space, const Derivatives& out, const KrylovForm& form);

// The methods, for tensors that are not empty.

/// For any bands, and any number of lags. It makes a table of every A^k v[i].
void by_table(const Workspace& space, const Derivatives& out, const KrylovForm& form);

/// Whether a subdiagonal of a matrix of this size is halved, or takes one table.
bool is_halved(const Workspace& space, std::int64_t n);

/// For a subdiagonal alone.
void by_halving(const Workspace& space, const Derivatives& out, const KrylovForm& form);

}  // namespace structjit::ops::ldr
