#include "tests/linear_attention/scenario.hpp"

#include <algorithm>
#include <numeric>

#include "runtime/engine/compilation.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/session.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit::testing::recurrence {
namespace {

using Row = std::vector<double>;

double dot(const Row& a, const Row& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

/// Uniform from `low` to `high`.
void fill(Mirrored& tensor, std::mt19937_64& random, double low, double high) {
  std::uniform_real_distribution<double> uniform(low, high);
  for (Exact& value : tensor.expected()) value = uniform(random);
}

TensorView<void> whole(const Mirrored& tensor) { return tensor.view(); }

TensorView<void> during(const TensorView<void>& view, std::int64_t begin, std::int64_t end) {
  Dims shape = view.shape();
  shape[1] = end - begin;
  return {view.device(), view.dtype(),
          static_cast<char*>(view.data()) + begin * view.strides()[1] * size_of(view.dtype()),
          shape, view.strides()};
}

TensorView<void> at_step(const TensorView<void>& view, std::int64_t t) {
  Dims shape;
  Dims strides;
  for (int axis = 0; axis < view.rank(); axis += axis == 0 ? 2 : 1) {
    shape.push_back(view.shape()[axis]);
    strides.push_back(view.strides()[axis]);
  }
  return {view.device(), view.dtype(), during(view, t, t + 1).data(), shape, strides};
}

template <class View>
std::optional<View> given_if(bool is_given, const View& view) {
  return is_given ? std::optional(view) : std::nullopt;
}

template <class T>
StateView<T> gate_of(const std::optional<TensorView<void>>& view) {
  return view ? StateView<T>(*view) : StateView<T>();
}

/// A GPU's policy offers only the target's own tier, though it can run those before it.
std::vector<Stream> streams_for(const Stream& stream,
                                const std::function<void(const Stream&)>& call,
                                std::vector<std::string>& names) {
  std::vector<Stream> streams;
  for (const CallInfo& info : prepare(stream, call)) {
    const Problem bucket = bucket_of(problem_from_json(info.problem, operations()));
    if (bucket.operation->name() != "linear_attention" ||
        StreamState::of(stream).session().forced() != Forced{})
      continue;
    const Target& own = backend_of(stream.device()).target();
    std::vector<Config> configs = bucket.operation->candidates(bucket, own);
    for (const char* architecture : {"sm_80", "sm_75"}) {
      if (own.kind != DeviceKind::cuda || tier_of(named_target(architecture)) >= tier_of(own))
        continue;
      const Config first = bucket.operation->candidates(bucket, named_target(architecture)).front();
      if (std::ranges::find(configs, first) == configs.end()) configs.push_back(first);
    }
    for (const Config& config : configs) {
      streams.push_back(with_config(stream, config, bucket.operation));
      names.push_back(concat(info.problem, " by ", to_string(config)));
    }
  }
  if (!streams.empty()) return streams;
  names.emplace_back("the stream's own choice");
  return {stream};
}

}  // namespace

/// One value head through one sequence. It takes the state's columns one at a time.
class Scenario::Head {
 public:
  Head(Scenario& all, std::int64_t index, std::int64_t head)
      : all_(all),
        index_(index),
        row_(all.sequences_[index][0]),
        head_(head),
        key_head_(head / (all.own_.heads / all.own_.key_heads)),
        keys_(all.own_.keys) {
    for (std::int64_t t = all.sequences_[index][1]; t < all.sequences_[index][2]; ++t)
      steps_.push_back(read(t));
    states_.assign(steps_.size() + 1, Row(keys_));
  }

  void solve() {
    for (std::int64_t column = 0; column < all_.own_.values; ++column) {
      forward(column);
      backward(column);
    }
    for (const Step& step : steps_) add_gradients(step);
  }

 private:
  struct Key {
    Row value;
    Row grad;
    double norm = 1;
  };
  struct Step {
    std::int64_t t;
    Key q;
    Key k;
    Row decay;
    Row grad_log_decay;
    double beta = 1;
    double beta_slope = 1;
    double grad_beta = 0;
    double error = 0;
  };

  Key read_key(Mirrored& from, std::int64_t t) const {
    Key key{Row(keys_), Row(keys_)};
    for (std::int64_t i = 0; i < keys_; ++i) key.value[i] = from(row_, t, key_head_, i);
    if (all_.normalizes()) key.norm = std::sqrt(dot(key.value, key.value) + 1e-6);
    for (double& element : key.value) element /= key.norm;
    return key;
  }

  [[nodiscard]] Step read(std::int64_t t) const {
    Step step{t, read_key(all_.q, t), read_key(all_.k, t), Row(keys_), Row(keys_)};
    if (all_.has_beta()) step.beta = all_.beta(row_, t, head_);
    if (all_.is_gated()) {
      step.beta_slope = exact_sigmoid(step.beta + all_.bias(head_));
      step.beta = std::log1p(std::exp(step.beta + all_.bias(head_)));
    }
    if (all_.is_ssd()) {
      const auto [least, most] = all_.limits();
      if (step.beta < least || step.beta > most) step.beta_slope = 0;
      step.beta = std::clamp(step.beta, least, most);
    }
    for (std::int64_t i = 0; i < keys_; ++i) {
      step.decay[i] = std::exp(all_.decay_at(all_.log_decay, row_, t, head_, i) *
                               (all_.is_ssd() ? step.beta : 1));
    }
    return step;
  }

  void forward(std::int64_t column) {
    for (std::int64_t i = 0; i < keys_; ++i)
      states_[0][i] = all_.state_at(all_.initial, index_, head_, i, column);
    for (std::size_t n = 0; n < steps_.size(); ++n) {
      Step& step = steps_[n];
      Row& state = states_[n + 1];
      for (std::int64_t i = 0; i < keys_; ++i) state[i] = step.decay[i] * states_[n][i];
      const double value = all_.v(row_, step.t, head_, column);
      step.error = all_.own_.variant.delta ? value - dot(step.k.value, state) : value;
      for (std::int64_t i = 0; i < keys_; ++i) state[i] += step.k.value[i] * step.beta * step.error;
      double& out = all_.y(row_, step.t, head_, column) = all_.scale() * dot(step.q.value, state);
      if (!all_.is_gated()) continue;
      const double gate = all_.z(row_, step.t, head_, column);
      out += all_.skip_at(all_.skip, head_, column) * value;
      all_.grad_z(row_, step.t, head_, column) =
          all_.grad_y(row_, step.t, head_, column) * out * exact_silu_slope(gate);
      out *= exact_silu(gate);
    }
    for (std::int64_t i = 0; i < keys_; ++i)
      all_.state_at(all_.final_state, index_, head_, i, column) = states_.back()[i];
  }

  void backward(std::int64_t column) {
    Row grad(keys_);
    for (std::int64_t i = 0; i < keys_; ++i)
      grad[i] = all_.state_at(all_.grad_final, index_, head_, i, column);
    for (std::size_t n = steps_.size(); n-- > 0;) {
      Step& step = steps_[n];
      double grad_out = all_.grad_y(row_, step.t, head_, column);
      double& grad_value = all_.grad_v(row_, step.t, head_, column);
      if (all_.is_gated()) {
        grad_out *= exact_silu(all_.z(row_, step.t, head_, column));
        grad_value = grad_out * all_.skip_at(all_.skip, head_, column);
        all_.skip_at(all_.grad_skip, head_, column) +=
            grad_out * all_.v(row_, step.t, head_, column);
      }
      grad_out *= all_.scale();
      for (std::int64_t i = 0; i < keys_; ++i) {
        grad[i] += step.q.value[i] * grad_out;
        step.q.grad[i] += states_[n + 1][i] * grad_out;
      }
      const double grad_update = dot(step.k.value, grad);
      step.grad_beta += grad_update * step.error;
      grad_value += step.beta * grad_update;
      const double grad_predicted = all_.own_.variant.delta ? -step.beta * grad_update : 0;
      for (std::int64_t i = 0; i < keys_; ++i) {
        const double decayed = step.decay[i] * states_[n][i];
        step.k.grad[i] += grad[i] * step.beta * step.error + decayed * grad_predicted;
        grad[i] += step.k.value[i] * grad_predicted;
        step.grad_log_decay[i] += grad[i] * decayed;
        grad[i] *= step.decay[i];
      }
    }
    for (std::int64_t i = 0; i < keys_; ++i)
      all_.state_at(all_.grad_initial, index_, head_, i, column) = grad[i];
  }

  void add_gradients(const Step& step) const {
    const auto add_key = [&](const Key& key, Mirrored& to) {
      const double along = all_.normalizes() ? dot(key.grad, key.value) : 0;
      for (std::int64_t i = 0; i < keys_; ++i)
        to(row_, step.t, key_head_, i) += (key.grad[i] - along * key.value[i]) / key.norm;
    };
    add_key(step.q, all_.grad_q);
    add_key(step.k, all_.grad_k);
    double grad_step = step.grad_beta;
    for (std::int64_t i = 0; i < keys_; ++i) {
      all_.decay_at(all_.grad_log_decay, row_, step.t, head_, i) +=
          step.grad_log_decay[i] * (all_.is_ssd() ? step.beta : 1);
      if (all_.is_ssd()) grad_step += step.grad_log_decay[i] * all_.log_decay(head_);
    }
    all_.grad_beta(row_, step.t, head_) = grad_step * step.beta_slope;
    all_.grad_bias(head_) += grad_step * step.beta_slope;
  }

  Scenario& all_;
  std::int64_t index_;
  std::int64_t row_;
  std::int64_t head_;
  std::int64_t key_head_;
  std::int64_t keys_;
  std::vector<Step> steps_;
  std::vector<Row> states_;
};

Scenario::Scenario(const Stream& stream, const Case& own,
                   const std::function<void(Scenario&)>& change)
    : stream_(stream), own_(own) {
  draw();
  if (!own.offsets.empty()) {
    spoil(0, own.offsets.front());
    spoil(own.offsets.back(), own.length);
    expects_nan_ = false;
  }
  if (change) change(*this);
  for (Mirrored* input :
       {&q, &k, &v, &z, &grad_y, &log_decay, &beta, &skip, &bias, &initial, &grad_final})
    input->upload();
  for (std::int64_t index = 0; index < std::ssize(sequences_); ++index) {
    for (std::int64_t head = 0; head < own.heads; ++head) Head(*this, index, head).solve();
  }
}

void Scenario::draw() {
  std::mt19937_64 random(own_.length);
  for (Mirrored* input : {&q, &v, &z, &grad_y, &skip}) fill(*input, random, -1, 1);
  // The delta rule is stable with keys of up to this length.
  const double most_key = own_.extras ? 1 : 1.4 / std::sqrt(own_.keys);
  fill(k, random, -most_key, most_key);
  if (is_ssd()) {
    // Step sizes are about 0.1, and some meet each limit.
    fill(log_decay, random, -15 / own_.memory, -5 / own_.memory);
    fill(beta, random, own_.extras ? -1 : -0.05, own_.extras ? 1 : 0.25);
    fill(bias, random, -2.6, -2);
  } else {
    if (own_.variant.gate != Gate::none) fill(log_decay, random, -2 / own_.memory, 0);
    // The delta rule forgets as well, after about K / beta steps.
    fill(beta, random, 0, std::min(1.0, 2 * static_cast<double>(own_.keys) / own_.memory));
  }
  if (!has_states()) return;
  fill(grad_final, random, -1, 1);
  // A pool of any type holds these exactly.
  for (Exact& value : initial.expected()) value = static_cast<double>(random() % 129) / 64 - 1;
}

void Scenario::spoil(std::int64_t begin, std::int64_t end) {
  for (Mirrored* input : {&q, &k, &v, &z, &grad_y, &log_decay, &beta}) {
    if (input->view().rank() == 1) continue;
    Values& values = input->expected();
    const std::int64_t token = std::ssize(values) / own_.length;
    std::fill(values.begin() + begin * token, values.begin() + end * token, std::nan(""));
  }
  expects_nan_ = true;
}

double Scenario::scale() const {
  if (is_ssd()) return 1;
  return own_.extras ? 0.75 : 1 / std::sqrt(own_.keys);
}

std::array<double, 2> Scenario::limits() const {
  return own_.extras ? std::array{0.046875, 0.1875} : std::array{0.0, HUGE_VAL};
}

Mirrored Scenario::data(std::int64_t heads, std::int64_t width) const {
  return {stream_, own_.dtype, {own_.batch, own_.length, heads, width}, own_.placement};
}

Mirrored Scenario::gates(const Dims& shape) const {
  return {stream_, own_.wide_gates ? DType::f32 : own_.dtype, shape, own_.placement};
}

Mirrored Scenario::floats(const Dims& shape) const {
  return {stream_, DType::f32, shape, own_.placement};
}

Mirrored Scenario::decays() const {
  switch (own_.variant.gate) {
    case Gate::head: return gates({own_.batch, own_.length, own_.heads});
    case Gate::channel: return gates({own_.batch, own_.length, own_.heads, own_.keys});
    case Gate::ssd: return floats({own_.heads});
    default: return gates({own_.heads});
  }
}

Mirrored Scenario::skips() const {
  return floats(own_.skip_by_channel ? Dims{own_.heads, own_.values} : Dims{own_.heads});
}

Mirrored Scenario::states() const {
  return floats({std::ssize(sequences_), own_.heads, is_ssd() ? own_.values : own_.keys,
                 is_ssd() ? own_.keys : own_.values});
}

double& Scenario::state_at(Mirrored& of, std::int64_t index, std::int64_t head, std::int64_t key,
                           std::int64_t column) const {
  return is_ssd() ? of(index, head, column, key) : of(index, head, key, column);
}

double& Scenario::decay_at(Mirrored& of, std::int64_t row, std::int64_t t, std::int64_t head,
                           std::int64_t key) const {
  if (own_.variant.gate == Gate::channel) return of(row, t, head, key);
  return own_.variant.gate == Gate::head ? of(row, t, head) : of(head);
}

double& Scenario::skip_at(Mirrored& of, std::int64_t head, std::int64_t column) const {
  return own_.skip_by_channel ? of(head, column) : of(head);
}

LinearAttentionInputs<void> Scenario::attention_inputs(const Select& in_time) const {
  const TensorView<void> decay =
      log_decay.view().rank() == 1 ? log_decay.view() : in_time(log_decay);
  return {in_time(q),
          in_time(k),
          in_time(v),
          gate_of<const void>(given_if(own_.variant.gate != Gate::none, decay)),
          gate_of<const void>(given_if(own_.extras, in_time(beta))),
          own_.variant.delta,
          given_if(own_.extras, scale()),
          normalizes()};
}

SsdInputs<void> Scenario::ssd_inputs(const Select& in_time) const {
  return {in_time(v),
          in_time(beta),
          log_decay.input(),
          in_time(k),
          in_time(q),
          given_if(own_.extras, skip.input()),
          given_if(own_.extras, in_time(z)),
          given_if(own_.extras, bias.input()),
          own_.extras,
          limits()[0],
          limits()[1]};
}

void Scenario::forward(const Stream& on, const Select& in_time,
                       const LinearAttentionOptions<void>& options) const {
  if (is_ssd()) {
    ssd(on, ssd_inputs(in_time), in_time(y), options);
  } else {
    linear_attention(on, attention_inputs(in_time), in_time(y), options);
  }
}

void Scenario::forward(const Stream& on) const {
  forward(on, whole,
          {given_if(has_states(), initial.input()), offsets_.view(),
           given_if(has_states(), final_state.view())});
}

void Scenario::backward(const Stream& on, const std::vector<std::string>& names) {
  const std::map<std::string, Mirrored*> wanted = gradients(names);
  const auto of = [&](const char* name) -> std::optional<TensorView<void>> {
    if (!wanted.contains(name)) return {};
    return wanted.at(name)->view();
  };
  const LinearAttentionBackwardOptions<void> options{given_if(has_states(), initial.input()),
                                                     offsets_.view(),
                                                     given_if(has_states(), grad_final.input())};
  if (is_ssd()) {
    ssd_backward(on, grad_y.input(), ssd_inputs(whole),
                 {of("v"), gate_of<void>(of("beta")), of("log_decay"), of("k"), of("q"), of("skip"),
                  of("z"), of("bias"), of("initial")},
                 options);
  } else {
    linear_attention_backward(on, grad_y.input(), attention_inputs(whole),
                              {of("q"), of("k"), of("v"), gate_of<void>(of("log_decay")),
                               gate_of<void>(of("beta")), of("initial")},
                              options);
  }
}

void Scenario::step(const TensorView<void>& pool, std::int64_t t,
                    const DeviceIndices& slots) const {
  const auto now = [&](const Mirrored& tensor) { return at_step(tensor.view(), t); };
  if (is_ssd()) {
    ssd_step(stream_, pool, ssd_inputs(now), now(y), slots.view());
  } else {
    linear_attention_step(stream_, pool, attention_inputs(now), now(y), slots.view());
  }
}

std::map<std::string, Mirrored*> Scenario::gradients(const std::vector<std::string>& names) {
  std::map<std::string, Mirrored*> all{{"q", &grad_q}, {"k", &grad_k}, {"v", &grad_v}};
  if (own_.variant.gate != Gate::none) all["log_decay"] = &grad_log_decay;
  if (has_beta()) all["beta"] = &grad_beta;
  if (has_states()) all["initial"] = &grad_initial;
  if (is_gated()) all.insert({{"skip", &grad_skip}, {"z", &grad_z}, {"bias", &grad_bias}});
  if (names.empty()) return all;
  std::map<std::string, Mirrored*> wanted;
  for (const std::string& name : names) wanted[name] = all.at(name);
  return wanted;
}

/// A GPU's tensor cores take the data's type, so that bounds even its results in float32.
void Scenario::check(const Mirrored& result, std::string_view name) const {
  INFO(name);
  Values actual = result.read();
  Values expected = result.expected();
  for (std::size_t i = 0; i < expected.size() && expects_nan_; ++i) {
    if (std::isnan(expected[i].real())) actual[i] = expected[i] = 0;
  }
  const bool gpu = stream_.device().kind == DeviceKind::cuda;
  CHECK(error_of(actual, expected) <= tolerance_of(gpu ? own_.dtype : result.view().dtype()));
}

void Scenario::check_results(const std::function<void(const Stream&)>& call,
                             const std::map<std::string, Mirrored*>& results) const {
  std::vector<std::string> names;
  for (std::size_t i = 0; const Stream& on : streams_for(stream_, call, names)) {
    const std::string& name_of_choice = names[i++];
    INFO(name_of_choice);
    for (const auto& [name, result] : results) result->poison();
    call(on);
    std::map<std::string, Values> first;
    for (const auto& [name, result] : results) {
      check(*result, name);
      first[name] = result->read();
    }
    if (expects_nan_) continue;
    call(on);
    for (const auto& own : results)
      CHECK_MESSAGE((own.second->read() == first[own.first]), own.first, " differs between runs");
  }
}

void Scenario::check_forward() {
  std::map<std::string, Mirrored*> results{{"y", &y}};
  if (has_states()) results["final_state"] = &final_state;
  check_results([&](const Stream& on) { forward(on); }, results);
}

void Scenario::check_backward(const std::vector<std::string>& names) {
  INFO("gradients");
  check_results([&](const Stream& on) { backward(on, names); }, gradients(names));
}

void Scenario::check_streaming(std::int64_t cut) {
  const auto between = [](std::int64_t begin, std::int64_t end) {
    return [=](const Mirrored& tensor) { return during(tensor.view(), begin, end); };
  };
  const Mirrored middle = states();
  y.poison();
  final_state.poison();
  forward(stream_, between(0, cut), {initial.input(), {}, middle.view()});
  forward(stream_, between(cut, own_.length - 2), {middle.input(), {}, final_state.view()});
  for (const std::int64_t t : {own_.length - 2, own_.length - 1})
    step(final_state.view(), t, {stream_, {}});
  check(y, "y");
  check(final_state, "state");
}

void Scenario::check_step(const Pool& layout, const std::vector<std::int32_t>& slots) {
  const std::int64_t capacity = own_.batch + 2;
  Dims shape = initial.view().shape();
  shape[0] = capacity;
  Dims stored = shape;
  if (layout.swapped) std::swap(stored[2], stored[3]);
  Mirrored pool(stream_, layout.dtype, stored, layout.placement);
  Dims strides = pool.view().strides();
  if (layout.swapped) std::swap(strides[2], strides[3]);

  const auto is_used = [&](std::int64_t row) { return slots[row] >= 0 && slots[row] < capacity; };
  const auto put_in_pool = [&](Mirrored& from) {
    for (std::int64_t row = 0; row < own_.batch; ++row) {
      for (std::int64_t at = 0; at < shape[1] * shape[2] * shape[3] && is_used(row); ++at) {
        const std::int64_t head = at / shape[3] / shape[2];
        const std::int64_t i = at / shape[3] % shape[2];
        const std::int64_t j = at % shape[3];
        (layout.swapped ? pool(slots[row], head, j, i) : pool(slots[row], head, i, j)) =
            from(row, head, i, j);
      }
    }
  };
  constexpr double kUntouched = 0.5;
  std::ranges::fill(pool.expected(), kUntouched);
  put_in_pool(initial);
  pool.upload();
  y.poison();
  step({stream_.device(), layout.dtype, pool.view().data(), shape, strides}, 0, {stream_, slots});

  put_in_pool(final_state);
  pool.check("state");
  const Values written = pool.read();
  const std::int64_t size = std::ssize(written) / capacity;
  for (std::int64_t slot = 0; slot < capacity; ++slot) {
    if (std::ranges::count(slots, slot) == 0)
      CHECK(std::count(&written[slot * size], &written[slot * size] + size, kUntouched) == size);
  }
  const std::int64_t width = own_.heads * own_.values;
  const Values outputs = y.read();
  for (std::int64_t row = 0; row < own_.batch; ++row) {
    if (is_used(row)) continue;
    std::fill_n(&y.expected()[row * width], width, 0);
    CHECK(std::count(&outputs[row * width], &outputs[row * width] + width, 0.0) == width);
  }
  y.check("y");
}

void check(const Stream& stream, const Case& own, const std::function<void(Scenario&)>& change) {
  INFO(concat(own.dtype, " ", Dims{own.batch, own.length, own.key_heads, own.keys}, " by ",
              Dims{own.heads, own.values}, own.extras ? " with" : " without", " extras, offsets ",
              own.offsets.size(), ", placement ", static_cast<int>(own.placement)));
  Scenario scenario(stream, own, change);
  scenario.check_forward();
  scenario.check_backward();
}

}  // namespace structjit::testing::recurrence
