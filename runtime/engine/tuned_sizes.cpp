#include "runtime/engine/tuned_sizes.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include <structjit/error.hpp>

#include "core/locks.hpp"
#include "runtime/engine/operation.hpp"

namespace structjit {
namespace {

/// A call that moves this many times the bytes of a tuned one has another limit, and costs enough
/// to be worth a search.
constexpr double kFarLarger = 32;

/// The doublings between two Problems' counts. Nothing if anything else differs.
std::optional<int> distance(const Problem& a, const Problem& b) {
  if (a.operation != b.operation) return {};
  const auto doublings = [](std::int64_t count) {
    return static_cast<int>(
        std::bit_width(static_cast<std::uint64_t>(std::max<std::int64_t>(count, 1) - 1)));
  };
  int total = 0;
  for (std::size_t i = 0; const Field& field : a.operation->fields()) {
    if (field.kind != Field::Kind::count && a.values[i] != b.values[i]) return {};
    total += std::abs(doublings(a.values[i]) - doublings(b.values[i]));
    ++i;
  }
  return total;
}

bool has_raced(const cache::Record& record, std::string_view kernel) {
  return std::ranges::any_of(record.attempts, [&](const cache::Attempt& attempt) {
    return attempt.seconds > 0 && attempt.config.substr(0, attempt.config.find(' ')) == kernel;
  });
}

}  // namespace

void TunedSizes::add(const cache::Record& record) {
  const GatedLock lock(mutex_);
  remember(record);
}

void TunedSizes::add_served(const Problem& problem, const Plan& plan,
                            std::string_view device_model) {
  const GatedLock lock(mutex_);
  for (const KernelInstance& kernel : plan.kernels()) {
    if (!is_served(problem, kernel, device_model))
      served_.push_back({problem, kernel.source, std::string(device_model)});
  }
}

bool TunedSizes::has_loaded(const Problem& problem, const Plan& plan,
                            std::string_view device_model) {
  const GatedLock lock(mutex_);
  // A Plan of nothing but children has no kernel to show that it has run.
  return !plan.kernels().empty() &&
         std::ranges::all_of(plan.kernels(), [&](const KernelInstance& kernel) {
           return is_served(problem, kernel, device_model);
         });
}

bool TunedSizes::is_served(const Problem& problem, const KernelInstance& kernel,
                           std::string_view device_model) const {
  return std::ranges::any_of(served_, [&](const ServedKernel& served) {
    return distance(problem, served.problem) && served.source == kernel.source &&
           served.device_model == device_model;
  });
}

std::optional<TunedSizes::Nearest> TunedSizes::nearest(const Problem& problem,
                                                       const Config& first_choice,
                                                       std::string_view device_model) {
  const GatedLock lock(mutex_);
  if (!std::exchange(has_read_store_, true)) {
    for (const cache::StoredFile& file : store_.list(cache::Shelf::records)) {
      if (file.is_temporary()) continue;
      if (const auto record = cache::record_in(store_.read(cache::Shelf::records, file.name())))
        remember(*record);
    }
  }

  const Operation& operation = *problem.operation;
  std::optional<std::pair<int, std::string>> nearest;
  double most_bytes = 0;
  for (const auto& [tuned, record] : sizes_) {
    const std::optional<int> away = distance(problem, tuned);
    if (!away || record.device_model != device_model || !has_raced(record, first_choice.kernel))
      continue;
    if (const std::pair own(*away, record.config); !nearest || own < *nearest) nearest = own;
    most_bytes = std::max(most_bytes, operation.bytes_moved(tuned));
  }
  if (!nearest) return {};
  return Nearest{nearest->second, operation.bytes_moved(problem) >= kFarLarger * most_bytes};
}

void TunedSizes::remember(const cache::Record& record) {
  try {
    sizes_.push_back({problem_from_json(record.problem, operations()), record});
  } catch (const Error&) {
    return;  // It is of an operation or a field that only another release knows.
  }
}

}  // namespace structjit
