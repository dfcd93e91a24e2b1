#pragma once

#include <functional>
#include <map>

#include "tests/support/channelwise.hpp"

namespace structjit::testing::recurrence {

/// What the log decay has a value for. `ssd` makes it from a step size.
enum class Gate { none, constant, head, channel, ssd };

struct Variant {
  Gate gate = Gate::head;
  bool delta = false;
};

struct Case {
  Variant variant{};
  DType dtype = DType::bf16;
  std::int64_t batch = 1;
  std::int64_t length = 70;
  std::int64_t key_heads = 1;
  std::int64_t heads = 2;
  std::int64_t keys = 64;
  std::int64_t values = 64;
  /// Both states and their gradients; beta, the norms and a scale; D, z, softplus, bias and limits.
  bool extras = true;
  bool states = true;  ///< Otherwise the extras leave those out.
  bool wide_gates = true;
  bool skip_by_channel = false;
  /// About how many steps a state lasts.
  double memory = 30;
  Placement placement = Placement::dense;
  /// Tokens in no sequence hold NaN.
  std::vector<std::int32_t> offsets{};
};

/// A call's tensors, and its results by a plain loop in float64. Mamba-2's C, B, x and dt are q, k,
/// v and beta, and its A is the log decay.
class Scenario {
 public:
  /// `change` may set any inputs before the results are worked out.
  Scenario(const Stream& stream, const Case& own,
           const std::function<void(Scenario&)>& change = {});

  /// Both run under every candidate, and on a GPU under the first choice of each earlier tier too.
  void check_forward();
  /// With no names, it asks for every gradient.
  void check_backward(const std::vector<std::string>& names = {});

  /// Two calls that meet at `cut`, and then two single steps.
  void check_streaming(std::int64_t cut);

  struct Pool {
    DType dtype = DType::f32;
    Placement placement = Placement::dense;
    bool swapped = false;  ///< The other of its last two axes is innermost.
  };
  /// For a length of 1. The pool has two more slots than there are rows.
  void check_step(const Pool& layout, const std::vector<std::int32_t>& slots);

  void forward(const Stream& on) const;
  void backward(const Stream& on, const std::vector<std::string>& names = {});

  /// Sets every input of these tokens to NaN. Results that they reach are then not checked.
  void spoil(std::int64_t begin, std::int64_t end);

 private:
  using Select = std::function<TensorView<void>(const Mirrored&)>;

  [[nodiscard]] bool is_ssd() const { return own_.variant.gate == Gate::ssd; }
  [[nodiscard]] bool has_states() const { return own_.extras && own_.states; }
  [[nodiscard]] bool has_beta() const { return own_.extras || is_ssd(); }
  [[nodiscard]] bool normalizes() const { return own_.extras && !is_ssd(); }
  [[nodiscard]] bool is_gated() const { return own_.extras && is_ssd(); }
  [[nodiscard]] double scale() const;
  [[nodiscard]] std::array<double, 2> limits() const;

  [[nodiscard]] Mirrored data(std::int64_t heads, std::int64_t width) const;
  [[nodiscard]] Mirrored gates(const Dims& shape) const;
  [[nodiscard]] Mirrored floats(const Dims& shape) const;
  [[nodiscard]] Mirrored decays() const;
  [[nodiscard]] Mirrored skips() const;
  [[nodiscard]] Mirrored states() const;
  double& state_at(Mirrored& of, std::int64_t index, std::int64_t head, std::int64_t key,
                   std::int64_t column) const;
  double& decay_at(Mirrored& of, std::int64_t row, std::int64_t t, std::int64_t head,
                   std::int64_t key) const;
  double& skip_at(Mirrored& of, std::int64_t head, std::int64_t column) const;

  void draw();
  class Head;

  [[nodiscard]] LinearAttentionInputs<void> attention_inputs(const Select& in_time) const;
  [[nodiscard]] SsdInputs<void> ssd_inputs(const Select& in_time) const;
  void forward(const Stream& on, const Select& in_time,
               const LinearAttentionOptions<void>& options) const;
  void step(const TensorView<void>& pool, std::int64_t t, const DeviceIndices& slots) const;
  std::map<std::string, Mirrored*> gradients(const std::vector<std::string>& names);
  void check_results(const std::function<void(const Stream&)>& call,
                     const std::map<std::string, Mirrored*>& results) const;
  void check(const Mirrored& result, std::string_view name) const;

  Stream stream_;
  Case own_;
  std::vector<std::array<std::int64_t, 3>> sequences_ =
      rows_and_ranges(own_.batch, own_.length, own_.offsets);
  DeviceIndices offsets_{stream_, own_.offsets};
  bool expects_nan_ = false;

 public:
  Mirrored q = data(own_.key_heads, own_.keys), grad_q = data(own_.key_heads, own_.keys);
  Mirrored k = data(own_.key_heads, own_.keys), grad_k = data(own_.key_heads, own_.keys);
  Mirrored v = data(own_.heads, own_.values), grad_v = data(own_.heads, own_.values);
  Mirrored z = data(own_.heads, own_.values), grad_z = data(own_.heads, own_.values);
  Mirrored y = data(own_.heads, own_.values), grad_y = data(own_.heads, own_.values);
  Mirrored log_decay = decays(), grad_log_decay = decays();
  Mirrored beta = gates({own_.batch, own_.length, own_.heads});
  Mirrored grad_beta = gates({own_.batch, own_.length, own_.heads});
  Mirrored skip = skips(), grad_skip = skips();
  Mirrored bias = floats({own_.heads}), grad_bias = floats({own_.heads});
  Mirrored initial = states(), grad_initial = states();
  Mirrored final_state = states(), grad_final = states();
};

/// Both passes.
void check(const Stream& stream, const Case& own,
           const std::function<void(Scenario&)>& change = {});

}  // namespace structjit::testing::recurrence

#define STRUCTJIT_VARIANT_CASE(name, body, ...) \
  DEVICE_TEST(name) { body(stream, {__VA_ARGS__}); }
#define STRUCTJIT_VARIANT_CASES(name, body)                                    \
  static void body(const Stream& stream, const Variant& variant);              \
  STRUCTJIT_VARIANT_CASE(name ", by head", body, Gate::head, false)            \
  STRUCTJIT_VARIANT_CASE(name ", by channel", body, Gate::channel, false)      \
  STRUCTJIT_VARIANT_CASE(name ", delta by head", body, Gate::head, true)       \
  STRUCTJIT_VARIANT_CASE(name ", delta by channel", body, Gate::channel, true) \
  STRUCTJIT_VARIANT_CASE(name ", ssd", body, Gate::ssd, false)                 \
  static void body(const Stream& stream, const Variant& variant)

/// A DEVICE_TEST for each `variant` that has kernels or a prologue of its own.
#define VARIANT_TEST(name) STRUCTJIT_VARIANT_CASES(name, DOCTEST_ANONYMOUS(variant_test_))
