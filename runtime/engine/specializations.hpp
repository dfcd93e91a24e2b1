#pragma once

#include <cstddef>
#include <mutex>
#include <vector>

#include "runtime/engine/problem.hpp"

namespace structjit {

class Session;
struct StreamState;

/// Decides which Problems get kernels of their own, among those that a generic one can serve too.
///
/// A bucket is asked about once, and the table keeps the Executable of the answer. So a warm call
/// pays nothing, and the bits of its result never change.
class Specializations {
 public:
  /// `problem`, or the generic Problem that takes its place. It needs a DeviceScope.
  Problem resolve(const StreamState& stream, Session& session, const Problem& problem);

 private:
  bool take_place(const Problem& problem, const Problem& generic, std::size_t places);

  /// With no counts, since those are not compiled in.
  struct Taken {
    Problem specialized;
    Problem generic;
  };

  std::mutex mutex_;
  std::vector<Taken> taken_;
};

}  // namespace structjit
