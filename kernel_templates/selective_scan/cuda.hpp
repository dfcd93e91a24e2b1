#pragma once

#include "kit/ptx/memory.hpp"
#include "kit/ptx/warp.hpp"
#include "selective_scan/block.hpp"

namespace structjit::kernels::selective_scan {

/// One exponential for each step and element of the state bounds this, so time is split only where
/// the blocks are few, since that costs a second pass. Each thread has two roles in a chunk, which
/// meet in shared memory:
/// - it has kElements of the [steps, channels] tile, along the innermost axis, for the gates;
/// - it scans kOwn elements of one channel's state, in each round of kRoundStates.
///
/// Steps and channels past the end have dt = 0, and states past the end have B = C = 0.
template <class Config>
class Scan {
  using Data = typename Config::Data;
  static constexpr int kStates = Config::kStates;
  static constexpr int kRounds = kStates / kRoundStates;
  static constexpr int kSharers = kBlockThreads / kBlockChannels;
  static constexpr int kOwn = kRoundStates / kSharers;
  static constexpr int kElements = kChunk * kBlockChannels / kBlockThreads;
  static constexpr int kWarps = kBlockThreads / kWarpThreads;
  static constexpr bool kBackward = Config::kBackward;
  static constexpr bool kSplit = Config::kSplit;
  static_assert(kSharers == 4 && kOwn == 4 && 2 * kRoundStates == kWarpThreads);

  /// Beside 16-bit data the hardware's exp2 is accurate enough, and rates are kept in its base.
  static constexpr bool kBaseTwo = kIs16Bit<Data>;
  static constexpr float kLog2E = 1.4426950408889634F;

  struct alignas(16) Four {
    float at[4];
  };
  using State = Four[kRounds];
  using One = Vector<float, 1>;

  struct alignas(8) Step {
    float dt;
    float input;  ///< dt * u.
  };

  enum Sum { kY, kGradDt, kGradInput };

  enum Tensor { kU, kDelta, kZ, kResult, kGradY, kGradDelta, kGradZ, kB, kC, kTensors };

  /// A tensor's part for this block, from its sequence's first step. Strides are in bytes. Shared
  /// memory holds these, since the states need the registers.
  struct alignas(16) Tile {
    char* origin;  ///< Null if the tensor is absent.
    i64 chunk_stride;
    i64 fast_stride;  ///< Between neighbouring threads.
    i64 slow_stride;
  };

  struct Chunk {
    i64 number;
    int steps;
    int elements;  ///< How many of the thread's exist. They are the first ones.
  };

  /// Rows are padded, so that threads along either axis meet different banks.
  struct Shared {
    Tile tiles[kTensors];
    float skip[kBlockChannels];
    float bias[kBlockChannels];
    Step steps[kChunk][kBlockChannels + 1];
    Four b[kChunk][kSharers + 1];
    Four c[kChunk][kSharers + 1];
    /// Over a thread's elements of the state. A channel's sharers fill one Four.
    Four sums[kBackward ? 3 : 1][kChunk][kBlockChannels + 1];
    float grad_y[kBackward ? kChunk : 1][kBlockChannels + 1];  ///< Before the gate.
    /// The gradients of B and then of C, over a warp's channels.
    float grad_bc[kBackward ? kChunk : 1][kWarps][kWarpThreads];
  };

 public:
  using Arguments = selective_scan::Arguments;
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kOccupancy = 4;

  static void run(const Arguments& arguments) {
    __shared__ Shared shared;
    const Scan scan(arguments, shared);
    if constexpr (!Config::kFindsMaps) {
      scan.clear_unused_steps();
    } else if (!scan.needs_map()) {
      return;
    }
    if (scan.block_.state < 0) return;
    scan.share_constants();
    State rates;
    scan.read_state(arguments.a, 0, 0, rates);
#pragma unroll 1
    for (int round = 0; round < kRounds; ++round) {
#pragma unroll
      for (float& rate : rates[round].at) rate = finite_rate(kBaseTwo ? rate * kLog2E : rate);
    }
    if constexpr (Config::kFindsMaps) {
      scan.find_map(rates);
    } else {
      scan.forward(rates);
      if constexpr (kBackward) scan.backward(rates);
    }
  }

 private:
  Scan(const Arguments& arguments, Shared& shared)
      : arguments_(arguments),
        shared_(shared),
        block_(kSplit ? Block<kStates>::of_segment(arguments, blockIdx.x)
                      : Block<kStates>(arguments, blockIdx.x)),
        channels_(static_cast<int>(block_.end_channel - block_.first_channel)) {}

  static int thread() { return threadIdx.x; }
  static int scanned_channel() { return thread() / kSharers; }
  static int sharer() { return thread() % kSharers; }

  /// The threads along the innermost axis, and the rows of the other that they cover at once.
  static constexpr int kFast = Config::kTimeLast ? kChunk : kBlockChannels;
  static constexpr int kSlow = kThreads / kFast;
  static u32 fast() { return threadIdx.x % kFast; }
  static u32 slow(int element) { return threadIdx.x / kFast + element * kSlow; }
  static int step_of(int element) { return Config::kTimeLast ? fast() : slow(element); }
  static int channel_of(int element) { return Config::kTimeLast ? slow(element) : fast(); }

  static float decay(float exponent) {
    return kBaseTwo ? exp2_approx(exponent) : accurate_exp(exponent);
  }
  static float total(const Four& parts) {
    return (parts.at[0] + parts.at[1]) + (parts.at[2] + parts.at[3]);
  }

  /// The place of the block's partial sums and maps.
  i64 slot() const { return kSplit ? blockIdx.x / block_.columns : block_.state; }

  Chunk chunk_at(i64 number) const {
    const int steps = block_.steps_in(number);
    const int fast_end = Config::kTimeLast ? steps : channels_;
    const int slow_end = Config::kTimeLast ? channels_ : steps;
    const int elements = (slow_end + kSlow - 1 - slow(0)) / kSlow;
    return {number, steps, static_cast<int>(fast()) < fast_end ? elements : 0};
  }

  void share_constants() const {
    const auto share = [&](Tensor tensor, const Operand& of, i64 first, i64 across) {
      constexpr i64 kSize = sizeof(Data);
      char* origin = static_cast<char*>(of.data);
      if (origin != nullptr) origin += of.offset(block_.own.row, block_.own.begin, first) * kSize;
      const i64 along = of.strides[1] * kSize;
      across *= kSize;
      shared_.tiles[tensor] = {origin, kChunk * along, Config::kTimeLast ? along : across,
                               Config::kTimeLast ? across : along};
    };
    const auto share_data = [&](Tensor tensor, const Operand& of) {
      share(tensor, of, block_.first_channel, of.strides[2]);
    };
    if (thread() == 0) {
      share_data(kU, arguments_.u);
      share_data(kDelta, arguments_.delta);
      share_data(kZ, arguments_.z);
      share_data(kResult, arguments_.result);
      if constexpr (kBackward) {
        share_data(kGradY, arguments_.grad_y);
        share_data(kGradDelta, arguments_.grad_delta);
        share_data(kGradZ, arguments_.grad_z);
      }
      share(kB, arguments_.b, block_.group, arguments_.b.strides[3]);
      share(kC, arguments_.c, block_.group, arguments_.c.strides[3]);
    }
    if (thread() < kBlockChannels) {
      const channelwise::Channels<float, 1> own(block_.first_channel + thread(),
                                                block_.end_channel);
      shared_.skip[thread()] = own.read(arguments_.d, 0)[0];
      shared_.bias[thread()] = own.read(arguments_.delta_bias, 0)[0];
    }
    __syncthreads();
  }

  static Data* element_at(char* address) {
    __builtin_assume(__isGlobal(address));
    return reinterpret_cast<Data*>(address);
  }

  static char* first_element(const Tile& tile, const Chunk& chunk) {
    return tile.origin + chunk.number * tile.chunk_stride + fast() * tile.fast_stride +
           slow(0) * tile.slow_stride;
  }

  /// The thread's elements of a chunk; what is absent reads as 0. It also prefetches those of the
  /// chunk `ahead` of this one, which must be whole.
  Four read(Tensor tensor, const Chunk& chunk, int ahead = 0) const {
    const Tile tile = shared_.tiles[tensor];
    const int elements = tile.origin != nullptr ? chunk.elements : 0;
    char* address = first_element(tile, chunk);
    // With one element from each, the threads meet every sector.
    const int chosen = thread() % kElements;
    if (ahead != 0 && chosen < elements)
      prefetch_to_l2(address + ahead * tile.chunk_stride + chosen * kSlow * tile.slow_stride);
    Data raw[kElements]{};
#pragma unroll
    for (int e = 0; e < kElements; ++e, advance_pointer(address, kSlow * tile.slow_stride)) {
      if (e < elements) raw[e] = *element_at(address);
    }
    Four values;
#pragma unroll
    for (int e = 0; e < kElements; ++e) values.at[e] = widen(raw[e]);
    return values;
  }

  void write(Tensor tensor, const Chunk& chunk, const Four& values) const {
    const Tile tile = shared_.tiles[tensor];
    const int elements = tile.origin != nullptr ? chunk.elements : 0;
    char* address = first_element(tile, chunk);
#pragma unroll
    for (int e = 0; e < kElements; ++e, advance_pointer(address, kSlow * tile.slow_stride)) {
      if (e < elements) *element_at(address) = narrow<Data>(values.at[e]);
    }
  }

  /// Visits the thread's elements of a tensor whose channels and states lie along `axis` and the
  /// next.
  template <class Visit>
  void for_each_own(const Operand& of, int axis, i64 offset, State& state,
                    const Visit& visit) const {
    offset += (block_.first_channel + scanned_channel()) * of.strides[axis];
    const bool is_there = of.data != nullptr && scanned_channel() < channels_;
#pragma unroll 1
    for (int round = 0; round < kRounds; ++round) {
#pragma unroll
      for (int k = 0; k < kOwn; ++k) {
        const int n = round * kRoundStates + sharer() * kOwn + k;
        visit(is_there && n < arguments_.states, offset + n * of.strides[axis + 1],
              state[round].at[k]);
      }
    }
  }

  void read_state(const Operand& from, int axis, i64 offset, State& state) const {
    for_each_own(from, axis, offset, state, [&](bool is_there, i64 at, float& value) {
      value = is_there ? read_element<Data>(from.data, at, from.wide) : 0;
    });
  }

  /// From the call's own tensor or, if time is split, from the chained maps.
  void read_entry(const Operand& of_sequences, const Operand& of_segments, State& state) const {
    const Operand& from = kSplit ? of_segments : of_sequences;
    read_state(from, 1, from.offset(slot()), state);
  }

  void write_state(const Operand& to, i64 index, State& state) const {
    for_each_own(to, 1, to.offset(index), state, [&](bool is_there, i64 at, float value) {
      if (is_there) write_element<Data>(to.data, at, to.wide, value);
    });
  }

  Four& checkpoint(i64 chunk, int round) const {
    return reinterpret_cast<Four*>(block_.checkpoint(chunk))[round * kThreads + thread()];
  }

  void clear_unused_steps() const {
    const channelwise::Channels<Data, 1> own(block_.first_channel + thread(), block_.end_channel);
    block_.for_each_unused_step([&](i64 step) {
      const auto clear = [&](const Operand& to) {
        own.write(to, 2, to.offset(block_.own.row, step), One(0.0F));
      };
      clear(arguments_.result);
      if constexpr (kBackward) {
        clear(arguments_.grad_delta);
        clear(arguments_.grad_z);
        for (int i = thread(); i < 2 * kStates; i += kThreads) block_.token_partials(step)[i] = 0;
      }
    });
  }

  void share_steps(const Chunk& chunk, const Four& u, Four dt) const {
#pragma unroll
    for (int e = 0; e < kElements; ++e) dt.at[e] += shared_.bias[channel_of(e)];
    if (arguments_.softplus) {
#pragma unroll
      for (float& own : dt.at) own = softplus(own);
    }
#pragma unroll
    for (int e = 0; e < kElements; ++e) {
      const float own = e < chunk.elements ? dt.at[e] : 0;
      shared_.steps[step_of(e)][channel_of(e)] = {own, own * u.at[e]};
    }
  }

  /// A round's part of B and perhaps of C. All the loads come before the first wait.
  template <int kProjections>
  void share_projections(const Chunk& chunk, int round) const {
    static_assert(kChunk == kRoundStates);
    constexpr int kRows = kThreads / kChunk;
    constexpr int kEach = kChunk / kRows;
    const u32 column = threadIdx.x % kChunk;
    const u32 row = threadIdx.x / kChunk;
    const u32 first = round * kRoundStates;
    const int states = static_cast<int>(arguments_.states - first);
    const int columns = Config::kTimeLast ? chunk.steps : states;
    const int all_rows = Config::kTimeLast ? states : chunk.steps;
    const int rows = static_cast<int>(column) < columns ? all_rows : 0;
    Data raw[kProjections][kEach]{};
#pragma unroll
    for (int p = 0; p < kProjections; ++p) {
      const Tile tile = shared_.tiles[kB + p];
      char* address = tile.origin + chunk.number * tile.chunk_stride +
                      (column + (Config::kTimeLast ? 0 : first)) * tile.fast_stride +
                      (row + (Config::kTimeLast ? first : 0)) * tile.slow_stride;
#pragma unroll
      for (int i = 0; i < kEach; ++i, advance_pointer(address, kRows * tile.slow_stride)) {
        if (static_cast<int>(row + i * kRows) < rows) raw[p][i] = *element_at(address);
      }
    }
#pragma unroll
    for (int i = 0; i < kProjections * kEach; ++i) {
      const u32 step = Config::kTimeLast ? column : row + i % kEach * kRows;
      const u32 n = Config::kTimeLast ? row + i % kEach * kRows : column;
      (i < kEach ? shared_.b : shared_.c)[step][n / kOwn].at[n % kOwn] =
          widen(raw[i / kEach][i % kEach]);
    }
  }

  void add_to_sum(Sum sum, int step, int round, float term) const {
    float& own = shared_.sums[sum][step][scanned_channel()].at[sharer()];
    own = round == 0 ? term : own + term;
  }
  float sum_of(Sum sum, int element) const {
    return total(shared_.sums[sum][step_of(element)][channel_of(element)]);
  }

  Four advance(Four h, const Four& rates, int step) const {
    const Step own = shared_.steps[step][scanned_channel()];
    const Four b = shared_.b[step][sharer()];
#pragma unroll
    for (int k = 0; k < kOwn; ++k)
      h.at[k] = fmaf(decay(own.dt * rates.at[k]), h.at[k], own.input * b.at[k]);
    return h;
  }

  static float dot(const Four& a, const Four& b) {
    float sum = a.at[0] * b.at[0];
#pragma unroll
    for (int k = 1; k < kOwn; ++k) sum = fmaf(a.at[k], b.at[k], sum);
    return sum;
  }

  /// In the backward pass it writes only the checkpoints, which the same thread reads again.
  void forward(const State& rates) const {
    State state;
    read_entry(arguments_.initial, arguments_.map_states, state);
#pragma unroll 1
    for (i64 number = 0; number < block_.chunks(); ++number) {
      const Chunk chunk = chunk_at(number);
      const int ahead = block_.start_of(number + 2) <= block_.own.end ? 1 : 0;
      const Four u = read(kU, chunk, ahead);
      const Four delta = read(kDelta, chunk, ahead);
      const Four z = kBackward ? Four{} : read(kZ, chunk, ahead);
#pragma unroll 1
      for (int round = 0; round < kRounds; ++round) {
        share_projections<kBackward ? 1 : 2>(chunk, round);
        if (round == 0) share_steps(chunk, u, delta);
        __syncthreads();
        Four h = state[round];
        if constexpr (kBackward) checkpoint(number, round) = h;
#pragma unroll
        for (int step = 0; step < kChunk; ++step) {
          // A step call has only one.
          if (step == 1 && chunk.steps == 1) break;
          h = advance(h, rates[round], step);
          if constexpr (!kBackward) add_to_sum(kY, step, round, dot(h, shared_.c[step][sharer()]));
        }
        state[round] = h;
        __syncthreads();
      }
      if constexpr (!kBackward) {
        Four y;
#pragma unroll
        for (int e = 0; e < kElements; ++e) {
          y.at[e] = ungated(e, u.at[e]);
          if (arguments_.z.data != nullptr) y.at[e] *= channelwise::silu(One(z.at[e]))[0];
        }
        write(kResult, chunk, y);
      }
    }
    if (!kBackward && block_.is_last) write_state(arguments_.result_state, block_.state, state);
  }

  /// No state goes on from a sequence's last segment, and no gradient from its first.
  bool needs_map() const {
    return block_.chunks() > 0 && (!block_.is_last || (kBackward && !block_.is_first));
  }

  /// A step's output reaches the entering state through the decays so far. So the gradient's map
  /// is found on the same way forward, and with the same exponentials.
  void find_map(const State& rates) const {
    State decays;
    State state{};
    State gradient{};
#pragma unroll 1
    for (Four& own : decays) own = {{1, 1, 1, 1}};
#pragma unroll 1
    for (i64 number = 0; number < block_.chunks(); ++number) {
      const Chunk chunk = chunk_at(number);
      const int ahead = block_.start_of(number + 2) <= block_.own.end ? 1 : 0;
      const Four u = read(kU, chunk, ahead);
      const Four delta = read(kDelta, chunk, ahead);
      const Four z = kBackward ? read(kZ, chunk, ahead) : Four{};
      const Four grad_y = kBackward ? read(kGradY, chunk, ahead) : Four{};
#pragma unroll 1
      for (int round = 0; round < kRounds; ++round) {
        share_projections<kBackward ? 2 : 1>(chunk, round);
        if (round == 0) share_steps(chunk, u, delta);
        if (kBackward && round == 0) share_grad_y(z, grad_y);
        __syncthreads();
        extend_map(rates[round], decays[round], state[round], gradient[round]);
        __syncthreads();
      }
    }
    write_state(arguments_.map_decays, slot(), decays);
    write_state(arguments_.map_states, slot(), state);
    if constexpr (kBackward) write_state(arguments_.map_gradients, slot(), gradient);
  }

  void extend_map(Four rates, Four& decays, Four& h, Four& gradient) const {
#pragma unroll
    for (int step = 0; step < kChunk; ++step) {
      const Step own = shared_.steps[step][scanned_channel()];
      const Four b = shared_.b[step][sharer()];
      const Four c = kBackward ? shared_.c[step][sharer()] : Four{};
      const float grad_y = kBackward ? shared_.grad_y[step][scanned_channel()] : 0;
#pragma unroll
      for (int k = 0; k < kOwn; ++k) {
        const float factor = decay(own.dt * rates.at[k]);
        decays.at[k] *= factor;
        h.at[k] = fmaf(factor, h.at[k], own.input * b.at[k]);
        if constexpr (kBackward)
          gradient.at[k] = fmaf(decays.at[k], grad_y * c.at[k], gradient.at[k]);
      }
    }
  }

  float ungated(int element, float u) const {
    const float y = sum_of(kY, element);
    return arguments_.d.data != nullptr ? fmaf(shared_.skip[channel_of(element)], u, y) : y;
  }

  /// A transposing reduction over a warp's 8 channels: each shuffle halves what a lane holds, and
  /// the lanes of the channel i end with the sums of the terms i.
  static float sum_over_channels(float (&terms)[2 * kOwn]) {
#pragma unroll
    for (int half = kOwn; half > 0; half /= 2) {
      const bool keeps_upper = (thread() & half * kSharers) != 0;
#pragma unroll
      for (int i = 0; i < half; ++i) {
        const float sent = keeps_upper ? terms[i] : terms[half + i];
        terms[i] = (keeps_upper ? terms[half + i] : terms[i]) + shuffle_xor(sent, half * kSharers);
      }
    }
    return terms[0];
  }

  /// Recomputes a round's states through the chunk, and then takes their gradient back.
  void reverse(const Four& first, const Four& rates, int round, Four& grad_h,
               Four& grad_rates) const {
    Four h[kChunk + 1];
    h[0] = first;
#pragma unroll
    for (int step = 0; step < kChunk; ++step) h[step + 1] = advance(h[step], rates, step);
    // It keeps the compiler from holding the first loop's loads and decays in registers.
    __syncwarp();
    const int term = thread() % kWarpThreads / kSharers;
    const int column = term / kOwn * kRoundStates + sharer() * kOwn + term % kOwn;
    Four chunk_rates{};
#pragma unroll
    for (int step = kChunk - 1; step >= 0; --step) {
      const Step own = shared_.steps[step][scanned_channel()];
      const float grad_y = shared_.grad_y[step][scanned_channel()];
      const Four c = shared_.c[step][sharer()];
      float terms[2 * kOwn];
#pragma unroll
      for (int k = 0; k < kOwn; ++k) {
        grad_h.at[k] = fmaf(grad_y, c.at[k], grad_h.at[k]);
        terms[k] = grad_h.at[k] * own.input;
        terms[kOwn + k] = grad_y * h[step + 1].at[k];
      }
      add_to_sum(kY, step, round, dot(h[step + 1], c));
      add_to_sum(kGradInput, step, round, dot(grad_h, shared_.b[step][sharer()]));
      Four grad_exponent;
#pragma unroll
      for (int k = 0; k < kOwn; ++k) {
        grad_h.at[k] *= decay(own.dt * rates.at[k]);
        grad_exponent.at[k] = grad_h.at[k] * h[step].at[k];
        chunk_rates.at[k] = fmaf(grad_exponent.at[k], own.dt, chunk_rates.at[k]);
      }
      add_to_sum(kGradDt, step, round, dot(grad_exponent, rates));
      shared_.grad_bc[step][thread() / kWarpThreads][column] = sum_over_channels(terms);
    }
#pragma unroll
    for (int k = 0; k < kOwn; ++k) grad_rates.at[k] += chunk_rates.at[k];
  }

  void write_token_partials(const Chunk& chunk, int round) const {
    const int column = thread() % kWarpThreads;
    const int first = thread() / kWarpThreads;
    float* to = block_.token_partials(block_.start_of(chunk.number) + first) +
                column / kRoundStates * kStates + round * kRoundStates + column % kRoundStates;
    const i64 apart = kWarps * block_.columns * 2 * kStates;
#pragma unroll
    for (int i = 0; i < kChunk; i += kWarps, to += apart) {
      float sum = 0;
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) sum += shared_.grad_bc[first + i][warp][column];
      if (first + i < chunk.steps) *to = sum;
    }
  }

  void share_gradient(const Chunk& chunk) const {
    const int ahead = chunk.number > 0 ? -1 : 0;
    const Four u = read(kU, chunk, ahead);
    const Four delta = read(kDelta, chunk, ahead);
    const Four z = read(kZ, chunk, ahead);
    const Four grad_y = read(kGradY, chunk, ahead);
    share_steps(chunk, u, delta);
    share_grad_y(z, grad_y);
  }

  void share_grad_y(const Four& z, const Four& grad_y) const {
#pragma unroll
    for (int e = 0; e < kElements; ++e) {
      const float gate = arguments_.z.data != nullptr ? channelwise::silu(One(z.at[e]))[0] : 1;
      shared_.grad_y[step_of(e)][channel_of(e)] = grad_y.at[e] * gate;
    }
  }

  /// The inputs are read again, from the cache, since the states need the registers.
  void write_gradients(const Chunk& chunk, Four& grad_skip, Four& grad_bias) const {
    const Four u = read(kU, chunk);
    const Four delta = read(kDelta, chunk);
    const Four z = read(kZ, chunk);
    Four grad_z = read(kGradY, chunk);
    Four grad_u;
    Four grad_delta;
#pragma unroll
    for (int e = 0; e < kElements; ++e) {
      const float grad_y = shared_.grad_y[step_of(e)][channel_of(e)];
      const float dt = shared_.steps[step_of(e)][channel_of(e)].dt;
      const float grad_input = sum_of(kGradInput, e);
      grad_u.at[e] = fmaf(grad_input, dt, shared_.skip[channel_of(e)] * grad_y);
      grad_delta.at[e] =
          fmaf(grad_input, u.at[e], sum_of(kGradDt, e) * (kBaseTwo ? 1 / kLog2E : 1));
      if (arguments_.softplus)
        grad_delta.at[e] *= channelwise::sigmoid(One(delta.at[e] + shared_.bias[channel_of(e)]))[0];
      grad_z.at[e] *= ungated(e, u.at[e]) * channelwise::silu_slope(One(z.at[e]))[0];
      if (e < chunk.elements) {
        grad_skip.at[Config::kTimeLast ? e : 0] += grad_y * u.at[e];
        grad_bias.at[Config::kTimeLast ? e : 0] += grad_delta.at[e];
      }
    }
    write(kResult, chunk, grad_u);
    write(kGradDelta, chunk, grad_delta);
    write(kGradZ, chunk, grad_z);
  }

  /// Adds up the threads' terms for each channel, which follow its terms of A's gradient.
  void write_channel_sum(const Four& terms, int place) const {
    __syncthreads();
#pragma unroll
    for (int e = 0; e < kElements; ++e) shared_.grad_y[step_of(e)][channel_of(e)] = terms.at[e];
    __syncthreads();
    if (thread() < channels_) {
      float sum = 0;
#pragma unroll
      for (int step = 0; step < kChunk; ++step) sum += shared_.grad_y[step][thread()];
      const Operand& to = arguments_.channel_partials;
      static_cast<float*>(
          to.data)[to.offset(slot(), block_.first_channel + thread(), arguments_.states + place)] =
          sum;
    }
  }

  void backward(const State& rates) const {
    State grad_state;
    read_entry(arguments_.grad_final, arguments_.map_gradients, grad_state);
    State grad_rates{};
    Four grad_skip{};
    Four grad_bias{};
#pragma unroll 1
    for (i64 number = block_.chunks() - 1; number >= 0; --number) {
      const Chunk chunk = chunk_at(number);
      share_gradient(chunk);
#pragma unroll 1
      for (int round = 0; round < kRounds; ++round) {
        const Four first = checkpoint(number, round);
        if (number > 0) prefetch_to_l2(&checkpoint(number - 1, round));
        share_projections<2>(chunk, round);
        __syncthreads();
        Four grad_h = grad_state[round];
        reverse(first, Four(rates[round]), round, grad_h, grad_rates[round]);
        grad_state[round] = grad_h;
        __syncthreads();
        write_token_partials(chunk, round);
      }
      write_gradients(chunk, grad_skip, grad_bias);
    }
    if (block_.is_first) write_state(arguments_.result_state, block_.state, grad_state);
    write_state(arguments_.channel_partials, slot(), grad_rates);
    write_channel_sum(grad_skip, 0);
    write_channel_sum(grad_bias, 1);
  }

  const Arguments& arguments_;
  Shared& shared_;
  Block<kStates> block_;
  int channels_;
};

}  // namespace structjit::kernels::selective_scan
