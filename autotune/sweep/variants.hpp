#pragma once

#include <array>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <structjit/buffer.hpp>
#include <structjit/learned_fft.hpp>

#include "autotune/report/report.hpp"
#include "autotune/sweep/task.hpp"

namespace structjit::sweep {

/// One variant at one Task. The variant takes its tensors from here and sets `call`, and what it
/// costs is added to the row.
class Contender {
 public:
  Contender(const Stream& on, const Task& of, report::Row& into)
      : stream(on), task(of), row(into) {}

  /// Every tensor lives as long as this does. One of signals is [batch, 1, length].
  template <class T>
  TensorView<T> tensor(const Dims& shape) {
    return keep(Buffer<T>(stream.device(), shape))->view();
  }

  template <class T>
  TensorView<T> signals(std::int64_t length) {
    return tensor<T>({task.batch(), 1, length});
  }

  template <class T>
  TensorView<const T> constant(const Dims& shape, const std::vector<T>& values) {
    return keep(Buffer<T>(stream, shape, values))->view();
  }

  template <class T>
  TensorView<const T> input() {
    std::vector<T> values;
    values.reserve(task.batch() * task.input_length());
    for (std::int64_t i = 0; i < task.batch(); ++i) append_as(values, task.signal(i));
    return constant({task.batch(), 1, task.input_length()}, values);
  }

  /// It starts as NaN, and sets `error`.
  template <class T>
  TensorView<T> output() {
    const std::vector<T> poison(task.batch() * task.output_length(),
                                std::numeric_limits<float>::quiet_NaN());
    const auto buffer = keep(Buffer<T>(stream, {task.batch(), 1, task.output_length()}, poison));
    error = [this, buffer] { return task.error_of(buffer->download(stream)); };
    return buffer->view();
  }

  /// A real type drops the imaginary parts.
  template <class T>
  static void append_as(std::vector<T>& values, std::span<const Exact> more) {
    for (const Exact value : more) write_element(dtype_of<T>, &values.emplace_back(), 0, value);
  }

  /// Makes the call once to check it, once to count its scratch memory, and then times it for about
  /// this long.
  void measure(double seconds);

  const Stream& stream;
  const Task& task;
  report::Row& row;

  std::function<void(const Stream&)> call;
  /// Of the latest call.
  std::function<double()> error;
  /// The call does not use the stream, so the device's clock would miss it.
  bool runs_on_host = false;

 private:
  template <class T>
  std::shared_ptr<Buffer<T>> keep(Buffer<T> buffer) {
    row.memory_bytes += buffer.size() * sizeof(T);
    const auto kept = std::make_shared<Buffer<T>>(std::move(buffer));
    buffers_.push_back(kept);
    return kept;
  }

  [[nodiscard]] double seconds_per_call(int calls) const;

  std::vector<std::shared_ptr<void>> buffers_;
};

enum class Origin {
  exact,
  learned,  ///< From a random start.
  f16,      ///< The exact one, rounded to that type.
  int8,     ///< The same, with one scale for all of it.
};

/// The butterflies for the DFT of one size. Each is trained at most once.
class Twiddles {
 public:
  Twiddles(const Stream& stream, std::int64_t size, const TrainingOptions& training)
      : stream_(stream), size_(size), training_(training) {}

  /// Only a learned one has a residual. Throws an Error if the size is too large.
  LearnedButterfly get(Origin origin, bool inverse);

 private:
  const Stream& stream_;
  std::int64_t size_;
  TrainingOptions training_;
  std::array<std::optional<LearnedButterfly>, 2> trained_;
};

/// One way to do the study's Tasks. Its name and its tier are stored in files.
struct Variant {
  std::string_view name;
  std::string_view tier;
  double error_bound;
  void (*set_up)(Contender& contender, Twiddles& twiddles);
  bool only_filters = false;

  [[nodiscard]] bool serves(Direction direction) const {
    return !only_filters || direction == Direction::filter;
  }
};

std::span<const Variant> variants();

}  // namespace structjit::sweep
