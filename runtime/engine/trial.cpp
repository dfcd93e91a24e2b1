#include "runtime/engine/trial.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/host_limits.hpp"
#include "core/text.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/selection.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit {
namespace {

/// Expected elements that lie closer than this are fetched in one copy.
constexpr std::int64_t kCopyGap = 4096;
/// A whole output is fetched this many elements at a time.
constexpr std::int64_t kPiece = 1 << 20;

std::size_t bytes_of(DType dtype, std::int64_t count) {
  return static_cast<std::size_t>(count * size_of(dtype));
}

double peak_of(const Trial::Output& output) {
  double peak = output.peak;
  for (const auto& [index, expected] : output.expected) {
    if (std::isfinite(std::abs(expected))) peak = std::max(peak, std::abs(expected));
  }
  return peak;
}

/// A user's code may have no finite value on made-up captures. Then none is expected.
double error_of(Exact value, Exact expected) {
  if (std::isfinite(std::abs(expected))) return std::abs(value - expected);
  return std::isfinite(std::abs(value)) ? HUGE_VAL : 0;
}

double bound_of(const Trial::Output& output) { return 4 * tolerance_of(output.dtype); }

}  // namespace

void* Trial::allocate(DType dtype, std::int64_t count) {
  const std::size_t bytes = bytes_of(dtype, count);
  const StreamState& state = StreamState::of(stream_);
  const std::size_t free = state.backend->available_memory();
  if (bytes > free / 4 &&
      (!state.allocator || bytes > (free + state.allocator->cached_bytes(stream_)) / 4)) {
    fail(ErrorCode::out_of_memory, "too little memory is free on ", device());
  }
  bytes_ += bytes;
  return memory_.emplace_back(stream_, bytes).data();
}

const std::int32_t* Trial::indices(std::span<const std::int32_t> values) {
  void* data = allocate(DType::i32, std::ssize(values));
  if (values.empty()) return nullptr;
  const StreamState& state = StreamState::of(stream_);
  state.backend->copy(state.queue(), data, values.data(), values.size_bytes());
  state.backend->synchronize(state.native_queue);
  return static_cast<const std::int32_t*>(data);
}

Trial::Input Trial::input(DType dtype, std::int64_t count, const Draw& draw, std::int64_t period) {
  period = std::min(count, period);
  auto* data = static_cast<char*>(allocate(dtype, count));
  Input result{data, {}};
  std::vector<Exact> stored(static_cast<std::size_t>(period));  // Room for any type.
  for (std::int64_t i = 0; i < period; ++i) {
    write_element(dtype, stored.data(), i, draw(random_));
    result.period.push_back(read_element(dtype, stored.data(), i));
  }

  const StreamState& state = StreamState::of(stream_);
  state.backend->copy(state.queue(), data, stored.data(), bytes_of(dtype, period));
  for (std::int64_t done = period; done < count; done *= 2) {
    state.backend->copy(state.queue(), data + bytes_of(dtype, done), data,
                        bytes_of(dtype, std::min(done, count - done)));
  }
  state.backend->synchronize(state.native_queue);
  return result;
}

Trial::Output& Trial::output(std::string name, DType dtype, std::int64_t count) {
  return outputs_.emplace_back(Output{std::move(name), dtype, count, allocate(dtype, count)});
}

void Trial::run_first_choice(const Problem& problem, const void* operands) {
  const StreamState& state = StreamState::of(stream_);
  const Problem bucket = bucket_of(problem);
  const Config first = bucket.operation->candidates(bucket, state.backend->target()).front();
  const std::optional<Executable> executable = build(state, state.session(), bucket, first);
  if (!executable) fail(ErrorCode::cache_miss, "checking a user's code needs the JIT to be on");
  run_candidate(stream_, *executable, operands);
}

void Trial::expect_as_is(Output& output, const std::set<std::int64_t>& indices) const {
  output.expected.clear();
  for (const std::int64_t index : indices) output.expected.emplace_back(index, 0);
  for (std::size_t i = 0; const Exact value : read_expected_elements(output))
    output.expected[i++].second = value;
}

void Trial::expect_whole_as_is(Output& output) const {
  const std::size_t bytes = bytes_of(output.dtype, output.count);
  if (bytes > available_host_memory() / 4)
    fail(ErrorCode::out_of_memory, "too little host memory is free for a copy of ", output.name);
  output.whole.resize(bytes);
  const StreamState& state = StreamState::of(stream_);
  state.backend->copy(state.queue(), output.whole.data(), output.data, bytes);
  state.backend->synchronize(state.native_queue);
  for (std::int64_t i = 0; i < output.count; ++i) {
    const double size = std::abs(read_element(output.dtype, output.whole.data(), i).real());
    if (std::isfinite(size)) output.peak = std::max(output.peak, size);
  }
}

void Trial::poison() {
  const StreamState& state = StreamState::of(stream_);
  for (Output& output : outputs_) {
    std::ranges::sort(output.expected, {}, &std::pair<std::int64_t, Exact>::first);
    state.backend->fill(state.native_queue, output.data, 0xff,
                        bytes_of(output.dtype, output.count));
  }
}

std::vector<Exact> Trial::read_expected_elements(const Output& output) const {
  const StreamState& state = StreamState::of(stream_);
  std::vector<Exact> values;
  for (auto next = output.expected.begin(); next != output.expected.end();) {
    const auto gap = std::adjacent_find(
        next, output.expected.end(), [](auto& a, auto& b) { return b.first - a.first > kCopyGap; });
    const auto end = gap == output.expected.end() ? gap : gap + 1;
    const std::int64_t first = next->first;
    const std::size_t bytes = bytes_of(output.dtype, (end - 1)->first + 1 - first);
    std::vector<Exact> stored(bytes / sizeof(Exact) + 1);
    state.backend->copy(state.queue(), stored.data(),
                        static_cast<char*>(output.data) + bytes_of(output.dtype, first), bytes);
    state.backend->synchronize(state.native_queue);
    for (; next != end; ++next) {
      values.push_back(read_element(output.dtype, stored.data(), next->first - first));
    }
  }
  return values;
}

void Trial::compare(const Output& output,
                    const std::function<bool(std::int64_t, Exact, Exact)>& visit) const {
  for (std::size_t i = 0; const Exact value : read_expected_elements(output)) {
    const auto& [index, expected] = output.expected[i++];
    if (!visit(index, value, expected)) return;
  }
  if (output.whole.empty()) return;
  const StreamState& state = StreamState::of(stream_);
  std::vector<std::byte> piece(bytes_of(output.dtype, std::min(output.count, kPiece)));
  for (std::int64_t first = 0; first < output.count; first += kPiece) {
    const std::int64_t count = std::min(kPiece, output.count - first);
    const std::size_t offset = bytes_of(output.dtype, first);
    const std::size_t bytes = bytes_of(output.dtype, count);
    state.backend->copy(state.queue(), piece.data(), static_cast<char*>(output.data) + offset,
                        bytes);
    state.backend->synchronize(state.native_queue);
    if (std::memcmp(piece.data(), output.whole.data() + offset, bytes) == 0) continue;
    for (std::int64_t i = 0; i < count; ++i) {
      const Exact value = read_element(output.dtype, piece.data(), i);
      const Exact expected = read_element(output.dtype, output.whole.data(), first + i);
      if (value != expected && !visit(first + i, value, expected)) return;
    }
  }
}

std::string Trial::disagreement() const {
  std::string found;
  for (const Output& output : outputs_) {
    const double allowed = bound_of(output) * peak_of(output);
    compare(output, [&](std::int64_t index, Exact value, Exact expected) {
      if (error_of(value, expected) <= allowed) return true;
      found = concat("wrong: element ", index, " of ", output.name, " is ", value,
                     ", but the reference has ", expected);
      return false;
    });
    if (!found.empty()) break;
  }
  return found;
}

Accuracy Trial::accuracy() const {
  Accuracy worst;
  for (const Output& output : outputs_) {
    double largest = 0;
    compare(output, [&](std::int64_t /*index*/, Exact value, Exact expected) {
      const double error = error_of(value, expected);
      largest = std::isnan(error) ? HUGE_VAL : std::max(largest, error);
      return true;
    });
    const Accuracy own{largest == 0 ? 0 : largest / peak_of(output), bound_of(output)};
    if (worst.bound == 0 || own.error / own.bound > worst.error / worst.bound) worst = own;
  }
  return worst;
}

}  // namespace structjit
