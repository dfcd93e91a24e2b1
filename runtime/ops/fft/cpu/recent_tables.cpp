#include "runtime/ops/fft/cpu/recent_tables.hpp"

#include "core/locks.hpp"

namespace structjit::ops::fft {

RecentTables::Tables RecentTables::find(const kernels::TransformArguments& call) const {
  const GatedLock lock(mutex_);
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.n == call.n && entry.scale == call.scale && entry.edge_scale == call.edge_scale;
  });
  return found == entries_.end() ? nullptr : found->tables;
}

void RecentTables::keep(const kernels::TransformArguments& call, Tables tables) {
  constexpr std::int64_t kMostEntries = 8;
  constexpr std::int64_t kMostBytes = std::int64_t{32} << 20;
  // A bucket's tables are all about as large.
  const std::int64_t room = std::clamp<std::int64_t>(kMostBytes / tables->bytes(), 1, kMostEntries);
  const GatedLock lock(mutex_);
  entries_.push_front({call.n, call.scale, call.edge_scale, std::move(tables)});
  while (std::ssize(entries_) > room) entries_.pop_back();
}

}  // namespace structjit::ops::fft
