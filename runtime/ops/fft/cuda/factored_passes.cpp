#include "runtime/ops/fft/cuda/factored_passes.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <functional>
#include <limits>
#include <numeric>

#include "core/arithmetic.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/fft/remembered.hpp"

namespace structjit::ops::fft {
namespace {

using kernels::Dealing;
using kernels::DirectLines;
using kernels::Divisor;
using kernels::kLargestRadixInRegisters;
using kernels::Rounds;
using kernels::Signals;
using kernels::Sweep;
using kernels::TransformArguments;
using std::int64_t;
using enum kernels::TransformKind;

constexpr int kLargestPrime = 509;

constexpr int find_generator(int prime) {
  for (int generator = 2;; ++generator) {
    int order = 1;
    for (int power = generator; power != 1 && power != prime - 1; ++order)
      power = power * generator % prime;
    if (order == prime / 2) return generator;
  }
}

constexpr auto kGenerators = [] {
  std::array<int, kLargestPrime + 1> generators{};
  for (int number = kLargestRadixInRegisters + 1; number <= kLargestPrime; ++number) {
    int trial = 2;
    while (number % trial != 0) ++trial;
    if (trial == number) generators.at(static_cast<std::size_t>(number)) = find_generator(number);
  }
  return generators;
}();

/// Gives each small prime to the least of `rounds` radices. Nothing, if the kernel lacks one.
std::optional<Factors> gathered(const Factors& primes, int rounds) {
  Factors radices;
  for (int round = 0; round < rounds; ++round) radices.add(1);
  for (const int prime : primes.all()) {
    if (prime > kLargestRadixInRegisters) continue;
    if (rounds == 0) return {};
    int& least = *std::ranges::min_element(radices.all());
    least *= prime;
    if (!kernels::has_butterfly(least)) return {};
  }
  return radices;
}

std::optional<Factors> find_primes(int length) {
  Factors primes;
  for (int trial = 2; trial <= kLargestPrime && trial * trial <= length;
       trial += trial == 2 ? 1 : 2) {
    for (; length % trial == 0; length /= trial) primes.add(trial);
  }
  if (length > kLargestPrime) return {};
  if (length > 1) primes.add(length);
  std::ranges::reverse(primes.all());
  return primes;
}

Factors find_radices(int length) {
  const Factors primes = find_primes(length).value();
  // The first round has no twiddles, which cost a large prime most.
  Factors radices;
  for (const int prime : primes.all())
    if (prime > kLargestRadixInRegisters) radices.add(prime);

  std::optional<Factors> small;
  for (int rounds = 0; !small; ++rounds) small = gathered(primes, rounds);
  // An early round writes with a stride of its radix, which meets fewer banks the more even it is.
  std::ranges::sort(small->all(), {}, [](int radix) {
    return std::pair(std::countr_zero(static_cast<unsigned>(radix)), radix);
  });
  for (const int radix : small->all()) radices.add(radix);
  return radices;
}

using Pass = kernels::FactoredPassArguments;

/// Shared memory serves this many threads' points at once.
constexpr int kPointsInBanks = 16;

bool is_interleaved(const Signals& signals) {
  return signals.inner_stride != 0 && std::abs(signals.inner_stride) < std::abs(signals.stride);
}

/// Whether the kernel's 32-bit offsets reach all of `lines` adjacent signals.
bool is_near(const Signals& signals, int lines) {
  return (lines - 1) * std::abs(signals.inner_stride) + signals.length * std::abs(signals.stride) <
         std::numeric_limits<int>::max();
}

/// Whether each outer number has so few interleaved signals that blocks should take them in runs.
bool are_short_sheets(const TransformArguments& call) {
  constexpr int64_t kLongestRun = 256;
  return is_interleaved(call.input) && is_interleaved(call.output) && call.count.outer > 1 &&
         call.count.inner <= kLongestRun && call.count.total() < std::numeric_limits<int>::max();
}

/// The same as `is_near`, for `lines` that start anywhere in a run of `run`.
bool is_near_in_runs(const Signals& signals, int lines, int64_t run) {
  return (lines / run + 1) * std::abs(signals.outer_stride) + run * std::abs(signals.inner_stride) +
             signals.length * std::abs(signals.stride) <
         std::numeric_limits<int>::max();
}

/// Real samples go in pairs, if their number is even.
bool is_paired(kernels::TransformKind kind, int64_t n) { return kind > ifft && n % 2 == 0; }

/// The primes of the complex transform's length. Nothing, if a chirp serves better.
std::optional<Factors> primes_for(kernels::TransformKind kind, int n) {
  if ((kind == dct4 || kind == dst4) && !is_paired(kind, n)) return {};
  const std::optional<Factors> primes = primes_of(is_paired(kind, n) ? n / 2 : n);
  if (!primes || !beats_chirp(*primes, static_cast<int>(ceil_power_of_two(2 * n)))) return {};
  return primes;
}

/// The primes of the columns and of the rows, for a signal that takes two passes.
std::pair<Factors, Factors> stages_of(kernels::TransformKind kind, int n, Factors primes) {
  // To separate the spectra of paired samples takes a mirror image, which no block of rows has.
  if (is_paired(kind, n) && (kind == rfft || kind == dct2 || kind == dst2)) primes.add(2);
  return halves_of(primes);
}

int set_of(const Factors& radices) {
  int set = 0;
  for (const int radix : radices.all()) set |= kernels::radix_bit(radix);
  return set;
}

int find_radix_set(DType real, kernels::TransformKind kind, int n) {
  constexpr int kLongestWholeBytes = 64 << 10;
  const std::optional<Factors> primes = primes_for(kind, n);
  if (!primes) return 0;
  // One point has no rounds, and takes the smallest kernel.
  if (primes->all().empty()) return kernels::radix_bit(2);
  if (primes->product() * 2 * size_of(real) <= kLongestWholeBytes)
    return set_of(radices_of(*primes));
  const auto [down, across] = stages_of(kind, n, *primes);
  return set_of(radices_of(down)) | set_of(radices_of(across));
}

/// Exchanges the two axes that number the signals.
void swap_axes(TransformArguments& call) {
  std::swap(call.count.outer, call.count.inner);
  for (Signals* signals : {&call.input, &call.output})
    std::swap(signals->outer_stride, signals->inner_stride);
}

Pass pass_of(const TransformArguments& call, int points, const Rounds& rounds,
             int64_t lines_in_sheet) {
  Pass pass{};
  pass.call = call;
  pass.points = points;
  pass.reciprocal = 1.0 / call.n;
  pass.lines_in_sheet = lines_in_sheet;
  pass.blocks_in_sheet = static_cast<kernels::u32>(ceil_div(lines_in_sheet, rounds.lines));
  pass.rounds = rounds;
  return pass;
}

/// The signals as the transform's points, if they hold just those. Real ones are taken in pairs.
std::optional<Signals> as_points(Signals signals, bool is_real, int n, int64_t point_bytes) {
  if (signals.length != n) return {};
  if (!is_real) return signals;
  const bool pairs_are_aligned = reinterpret_cast<std::intptr_t>(signals.data) % point_bytes == 0 &&
                                 signals.outer_stride % 2 == 0 && signals.inner_stride % 2 == 0;
  if (signals.stride != 1 || !pairs_are_aligned) return {};
  return Signals{signals.data, signals.outer_stride / 2, signals.inner_stride / 2, 1, n / 2};
}

/// Lets `round` move the points itself, if its threads then take long enough runs of them.
DirectLines direct_lines(const Pass& pass, const std::optional<Signals>& points, bool is_staged,
                         kernels::Round& round, int shortest_run) {
  if (!points || round.radix > kernels::kLargestRadixInRegisters) return {};
  const bool lines_first = is_staged || is_interleaved(*points);
  if (!lines_first && round.butterflies < shortest_run) return {};
  round.dealing = Dealing::of(pass.rounds.lines, round.butterflies, lines_first);
  const int64_t line_stride = is_staged ? points->stride : points->inner_stride;
  if (std::abs(line_stride) > std::numeric_limits<int>::max()) return {};
  return {points->data, points->outer_stride, points->inner_stride, static_cast<int>(line_stride),
          static_cast<int>(points->stride * (is_staged ? pass.lines_in_sheet : 1))};
}

/// Saves the pass a trip through shared memory at each end where the points need no arithmetic.
void shorten_ends(Pass& pass, const TransformProblem& bucket, bool is_fixed) {
  if (pass.rounds.count == 0 || bucket.kind > irfft) return;
  const TransformArguments& call = pass.call;
  if (bucket.kind > ifft && pass.points == call.n) return;
  const int point_bytes = 2 * size_of(bucket.dtype);
  const bool is_staged = pass.reads_between || pass.writes_between;
  // A fixed kernel has the way that its threads lie compiled in.
  const auto suits = [&](const Signals& signals) {
    return !is_fixed || is_interleaved(signals) == bucket.interleaved;
  };
  if (bucket.kind != irfft && !pass.reads_between && suits(call.input)) {
    kernels::Round& first = pass.rounds.at[0];
    pass.from = direct_lines(pass, as_points(call.input, bucket.kind == rfft, call.n, point_bytes),
                             is_staged, first, 32 / point_bytes);
    first.reads_directly = pass.from.data != nullptr;
  }
  if (bucket.kind != rfft && !pass.writes_between && suits(call.output)) {
    kernels::Round& last = pass.rounds.at[pass.rounds.count - 1];
    pass.to = direct_lines(pass, as_points(call.output, bucket.kind == irfft, call.n, point_bytes),
                           is_staged, last, 64 / point_bytes);
    last.writes_directly = pass.to.data != nullptr;
  }
}

}  // namespace

int Factors::product() const {
  return std::accumulate(all().begin(), all().end(), 1, std::multiplies());
}

std::optional<Factors> primes_of(int length) { return remembered<find_primes>(length); }

std::pair<Factors, Factors> halves_of(const Factors& primes) {
  Factors less;
  Factors more;
  for (const int prime : primes.all()) {
    less.add(prime);
    if (less.product() > more.product()) std::swap(less, more);
  }
  return {less, more};
}

Factors radices_of(const Factors& primes) { return remembered<find_radices>(primes.product()); }

int generator_of(int prime) { return kGenerators.at(static_cast<std::size_t>(prime)); }

bool beats_chirp(const Factors& primes, int chirp_points) {
  // A cost is roughly in instructions.
  double for_each_point = 100;
  for (const int prime : primes.all())
    if (prime > kLargestRadixInRegisters) for_each_point += 2.2 * prime;
  const double for_each_chirp_point = std::max(20.0 * kernels::log2_of(chirp_points), 160.0);
  return for_each_point * primes.product() < for_each_chirp_point * chirp_points;
}

int radix_set_of(const TransformProblem& bucket, int n) {
  return remembered<find_radix_set>(bucket.dtype, bucket.kind, n);
}

bool has_aligned_points(const TransformProblem& bucket, const TransformArguments& call) {
  const auto is_aligned = [&](const Signals& signals) {
    return reinterpret_cast<std::intptr_t>(signals.data) % (2 * int64_t{size_of(bucket.dtype)}) ==
           0;
  };
  return bucket.kind > irfft || ((bucket.kind == rfft || is_aligned(call.input)) &&
                                 (bucket.kind == irfft || is_aligned(call.output)));
}

bool can_fix(const TransformProblem& bucket, int64_t n) {
  constexpr int kMostLineBytes = 128 << 10;
  if (n < 3 || n > kLongestFixedSignal) return false;
  const std::optional<Factors> primes = primes_for(bucket.kind, static_cast<int>(n));
  return primes && primes->all().front() <= kLargestRadixInRegisters &&
         primes->product() * 2 * size_of(bucket.dtype) <= kMostLineBytes &&
         std::ssize(radices_of(*primes).all()) <= Rounds::kMost;
}

FixedLine::FixedLine(const TransformProblem& bucket)
    : interleaved(bucket.interleaved),
      points(static_cast<int>(is_paired(bucket.kind, bucket.n) ? bucket.n / 2 : bucket.n)),
      radices(find_radices(points)) {}

int FixedLine::pitch(int lines) const {
  int spaced = points;
  for (int done = 1; const int radix : radices.all()) {
    if (done * radix < points)
      spaced = std::max(spaced, points / (done * radix) * kernels::run_pitch(done, radix));
    done *= radix;
  }
  if (!interleaved) return spaced | 1;
  // The lines then start evenly spread over the banks.
  const int shift = std::max(kPointsInBanks / lines, 1);
  return static_cast<int>(round_up(std::max(spaced - shift, 0), kPointsInBanks)) + shift;
}

FactoredPasses::FactoredPasses(const TransformProblem& bucket, const Config& config,
                               const Target& target)
    : bucket_(bucket),
      fixed_(config.kernel == "fixed"
                 ? std::optional(Fixed{FixedLine(bucket), config["lines"], config["occupancy"]})
                 : std::nullopt),
      radix_set_(bucket.radices != 0 ? static_cast<int>(bucket.radices) : kernels::kAllRadices),
      threads_(config[fixed_ ? "threads" : "factored_threads"]),
      room_(fixed_ ? fixed_->lines * fixed_->line.pitch(fixed_->lines) : config["factored_points"]),
      multiprocessors_(target.multiprocessors),
      shared_memory_limit_(target.shared_memory_limit) {}

KernelInstance FactoredPasses::kernel() const {
  const int shared_bytes = room_ * 2 * size_of(bucket_.dtype);
  const int by_registers = 65536 / (16 * size_of(bucket_.dtype)) / threads_;
  const int by_memory = (shared_memory_limit_ + 1024) / (shared_bytes + 1024);
  KernelSource source;
  if (fixed_) {
    kernels::FixedRadices radices{};
    std::ranges::copy(fixed_->line.radices.all(), radices.at);
    source.numbers("kRadices", "FixedRadices", radices)
        .number("kLines", fixed_->lines)
        .number("kPitch", room_ / fixed_->lines)
        .flag("kPaired", is_paired(bucket_.kind, bucket_.n))
        .flag("kInterleaved", bucket_.interleaved);
  } else {
    source.number("kRadixSet", radix_set_);
  }
  KernelInstance kernel =
      source.number("kLength", fixed_ ? fixed_->line.points : 0)
          .type("Real", bucket_.dtype)
          .enumerator("kKind", "TransformKind",
                      kKindNames.at(static_cast<std::size_t>(bucket_.kind)))
          .flag("kStaged", can_stage())
          .flag("kMayJoin", bucket_.interleaved)
          .number("kThreads", threads_)
          .number("kOccupancy",
                  fixed_ ? fixed_->occupancy : std::max(std::min(by_registers, by_memory), 1))
          .number("kSharedBytes", shared_bytes)
          .instantiate("fft/cuda/factored/pass.hpp", "FactoredPass", "fft_factored", threads_);
  kernel.dynamic_shared_bytes = shared_bytes;
  return kernel;
}

/// A block takes as many lines as fit, unless that leaves too few blocks for the device.
std::optional<Rounds> FactoredPasses::rounds_for(const Factors& primes, int64_t sheets,
                                                 int64_t lines_in_sheet, bool interleaved) const {
  const Factors radices = radices_of(primes);
  if (std::ssize(radices.all()) > Rounds::kMost || (set_of(radices) & ~radix_set_) != 0) return {};
  Rounds rounds{};
  int done = 1;
  for (const int radix : radices.all()) {
    kernels::Round& round = rounds.at[rounds.count++];
    round.radix = radix;
    if (radix > kernels::kLargestRadixInRegisters) {
      round.generator = static_cast<kernels::u32>(generator_of(radix));
      round.modulus = Divisor::of(radix);
    }
    round.butterflies = primes.product() / radix;
    round.done = Divisor::of(done);
    round.table = rounds.tables_size;
    rounds.tables_size += round.table_size();
    done *= radix;
    round.turn_unit = -2.0 / done;
  }
  rounds.length = done;
  if (fixed_) {
    rounds.lines = fixed_->lines;
    rounds.pitch = room_ / fixed_->lines;
    return rounds;
  }
  // An odd pitch puts adjacent lines in different banks.
  rounds.pitch = done | 1;

  const int64_t fitting = (room_ - rounds.tables_size) / (2 * rounds.pitch);
  if (fitting < 1) return {};
  const int64_t spread = ceil_div(sheets * lines_in_sheet, 4 * int64_t{multiprocessors_});
  int64_t lines = std::min(fitting, std::max<int64_t>(spread, interleaved ? 4 : 1));
  if (interleaved || done > threads_) lines = std::min<int64_t>(lines, threads_);
  if (lines >= kPointsInBanks) lines -= lines % kPointsInBanks;
  rounds.lines = static_cast<int>(std::min(lines, lines_in_sheet));

  for (kernels::Round& round : std::span(rounds.at).first(radices.all().size())) {
    round.dealing =
        Dealing::of(rounds.lines, round.butterflies, 2 * rounds.lines >= kPointsInBanks);
    round.all = Divisor::of(rounds.lines * round.butterflies);
  }
  return rounds;
}

std::optional<FactoredPasses::Pass> FactoredPasses::joined(const TransformArguments& call,
                                                           const Factors& primes) const {
  if (!bucket_.interleaved || !are_short_sheets(call)) return {};
  const auto rounds = rounds_for(primes, 1, call.count.total(), true);
  if (!rounds || !is_near_in_runs(call.input, rounds->lines, call.count.inner) ||
      !is_near_in_runs(call.output, rounds->lines, call.count.inner))
    return {};
  Pass pass = pass_of(call, rounds->length, *rounds, call.count.total());
  pass.joined = true;
  pass.run = Divisor::of(static_cast<int>(call.count.inner));
  pass.reading = pass.writing = Sweep::of(threads_, rounds->lines, rounds->length, true);
  return pass;
}

std::optional<FactoredPasses::Pass> FactoredPasses::whole(TransformArguments call,
                                                          const Factors& primes) const {
  const int points = primes.product();
  // A block's signals have one outer number, so a short inner axis would leave it part empty.
  const bool is_short =
      fixed_ ? call.count.inner < fixed_->lines : room_for(call.count.inner * points) < room_;
  if (call.count.outer > call.count.inner && is_short) swap_axes(call);
  const auto rounds = rounds_for(primes, call.count.outer, call.count.inner,
                                 is_interleaved(call.input) || is_interleaved(call.output));
  if (!rounds || !is_near(call.input, rounds->lines) || !is_near(call.output, rounds->lines))
    return {};
  Pass pass = pass_of(call, points, *rounds, call.count.inner);
  pass.reading = Sweep::of(threads_, rounds->lines, points, is_interleaved(call.input));
  pass.writing = Sweep::of(threads_, rounds->lines, points, is_interleaved(call.output));
  return pass;
}

std::optional<FactoredPasses::Pass> FactoredPasses::stage(const TransformArguments& call,
                                                          const Factors& primes, int lines,
                                                          bool is_first) const {
  const auto rounds = rounds_for(primes, call.count.total(), lines, true);
  if (!rounds || !is_near(is_first ? call.input : call.output, 1)) return {};
  Pass pass = pass_of(call, lines * rounds->length, *rounds, lines);
  pass.writes_between = is_first;
  pass.reads_between = !is_first;
  pass.reading = Sweep::of(threads_, rounds->lines, rounds->length, is_first);
  pass.writing = Sweep::of(threads_, rounds->lines, rounds->length, true);
  return pass;
}

bool FactoredPasses::issue(const TransformArguments& call, Launcher& launcher,
                           std::size_t kernel) const {
  if (call.count.total() == 0 || !has_aligned_points(bucket_, call)) return false;
  const std::optional<Factors> primes = primes_for(bucket_.kind, call.n);
  if (!primes) return false;
  const auto launch = [&](Pass pass, int64_t sheets) {
    shorten_ends(pass, bucket_, fixed_.has_value());
    launcher.launch(kernel, {sheets * ceil_div(pass.lines_in_sheet, pass.rounds.lines)}, &pass);
  };
  if (const std::optional<Pass> pass = joined(call, *primes)) {
    launch(*pass, 1);
    return true;
  }
  if (const std::optional<Pass> pass = whole(call, *primes)) {
    launch(*pass, pass->call.count.outer);
    return true;
  }
  if (!can_stage()) return false;

  const auto [down, across] = stages_of(bucket_.kind, call.n, *primes);
  std::optional<Pass> columns = stage(call, down, across.product(), true);
  std::optional<Pass> rows = stage(call, across, down.product(), false);
  if (!columns || !rows) return false;
  columns->between = rows->between =
      launcher.scratch(call.count.total() * rows->points * 2 * size_of(bucket_.dtype));
  launch(*columns, call.count.total());
  launch(*rows, call.count.total());
  return true;
}

}  // namespace structjit::ops::fft
