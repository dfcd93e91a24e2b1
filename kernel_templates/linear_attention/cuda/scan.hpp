#pragma once

#include "kit/cp_async_pipeline.hpp"
#include "linear_attention/cuda/chunk.hpp"

namespace structjit::kernels::linear_attention {

/// Carries 64 columns of one head's state through the chunks of a segment or, with `kReverse`, the
/// state's gradient back through them.
///
/// Everything is transposed: a warp has 16 value channels as its rows. So the state is the A
/// operand of each product that reads it, and never leaves the registers, and a decay for each
/// head only scales the columns of results.
template <class Config>
class Scan {
 public:
  using Arguments = ChunkArguments;
  static constexpr int kThreads = kScanThreads;
  static constexpr int kOccupancy = 2;

  static void run(const Arguments& arguments) {
    const u32 pair = blockIdx.x / arguments.slices;
    const Piece segment(arguments.sequences, arguments.segments, pair / arguments.heads);
    const bool is_final = kReverse ? segment.is_first : segment.is_last;
    if (!segment.exists || (finds_maps(arguments) && is_final)) return;
    Scan self(arguments, segment, pair % arguments.heads, blockIdx.x % arguments.slices);
    self.scan();
    if (finds_maps(arguments)) {
      self.write_map(pair);
    } else if (is_final) {
      self.write_state(arguments.exit_state, segment.sequence, arguments.value_width);
    }
  }

 private:
  using Data = typename Config::Data;
  using Mma = MmaOf<Config>;
  static constexpr Shape kShape = Config::kShape;
  static constexpr int kChunk = kShape.chunk;
  static constexpr int kKeys = kShape.keys;
  static constexpr bool kDelta = kShape.delta != 0;
  static constexpr bool kChannelDecay = kShape.channel_decay != 0;
  static constexpr bool kReverse = Config::kReverse;
  static constexpr bool kOutput = Config::kOutput;
  static constexpr ScanMemory kMemory{kShape, kReverse, kOutput};
  static constexpr bool kIsWide = kKeys > 128;
  static constexpr bool kFindsScores = kMemory.uses_scores && !kChannelDecay;
  using KeyTile = SmemTile<Data, kChunk, kKeys>;
  using Square = SmemTile<Data, kChunk, kChunk>;
  using Steps = AccFragment<kChunk>;

  struct Stage {
    u32 address;

    explicit Stage(int number) : address(dynamic_shared() + number * kMemory.stage_bytes) {}

    KeyTile queries() const { return {address + kMemory.queries}; }
    KeyTile write_keys() const { return {address + kMemory.write_keys}; }
    KeyTile read_keys() const { return {address + kMemory.read_keys}; }
    SmemTile<Data, kChunk, kValueSlice> values() const { return {address + kMemory.values}; }
    Square inverse() const { return {address + kMemory.inverse}; }
    Square scores() const {
      return {kChannelDecay ? address + kMemory.scores : Stage(Config::kStages).address};
    }
    Factors<Data, kChunk> factors() const {
      return {shared_pointer<float>(address + kMemory.factors)};
    }

    /// With a decay for each channel, the tiles of queries and keys are scaled already.
    Steps times(const Steps& steps, Factor factor) const {
      if constexpr (kChannelDecay) return steps;
      return scaled(steps, factors().columns(factor));
    }
  };

  static bool finds_maps(const Arguments& arguments) {
    return !kOutput && arguments.maps != nullptr;
  }

  Scan(const Arguments& arguments, const Piece& segment, int head, int slice)
      : arguments_(arguments),
        segment_(segment),
        head_(head),
        first_value_(slice * kValueSlice),
        chunks_((segment.end - segment.begin + kChunk - 1) / kChunk),
        first_slot_(arguments.chunks.first_of(arguments.sequences, segment.sequence) +
                    (segment.begin - arguments.sequences.at(segment.sequence).begin) / kChunk) {}

  /// The chunks are counted in the order of the scan.
  Piece chunk_at(int count) const {
    const int index = kReverse ? chunks_ - 1 - count : count;
    Piece chunk = segment_;
    chunk.slot = first_slot_ + index;
    chunk.begin += i64{index} * kChunk;
    chunk.end = smallest(chunk.begin + kChunk, chunk.end);
    return chunk;
  }

  i64 record_of(const Piece& chunk) const { return i64{chunk.slot} * arguments_.heads + head_; }
  int value_of(int i) const { return first_value_ + warp_row() + Steps::row_of(i); }

  void scan() {
    const int key_head = head_ / arguments_.group();
    int loaded = 0;
    auto pipeline = start_pipeline<Config::kStages>(
        chunks_, [&](int stage) { load(Stage(stage), chunk_at(loaded++), key_head); },
        [] { Mma::publish(); });
    read_state();
    if (const Operand& skip = arguments_.skip; kHasSkip && skip.data != nullptr) {
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        if (value_of(i) < arguments_.value_width)
          skip_[i] = static_cast<const float*>(skip.data)[skip.offset(head_, value_of(i))];
      }
    }
#pragma unroll 1
    for (int count = 0; count < chunks_; ++count) {
      const Stage stage(pipeline.acquire());
      if constexpr (kReverse) {
        step_back(stage, chunk_at(count));
      } else if constexpr (kIsWide && kDelta && kOutput) {
        step_in_turn(stage, chunk_at(count));
      } else {
        step(stage, chunk_at(count));
      }
    }
  }

  void load(const Stage& stage, const Piece& chunk, int key_head) const {
    // Hidden from the compiler, which would hold every address that follows from it in a register.
    u32 thread = threadIdx.x;
    if constexpr (kIsWide) {
      fence_register(thread);
      thread %= kThreads;
    }
    const auto copy = [=]<class Tile>(Tile tile, const GmemTile<Data>& from) {
      cp_async_tile<kThreads, kChunk, Tile::kLength>(tile, 0, 0, from, thread);
    };
    const i64 record = record_of(chunk);
    const auto prepared = [&]<class Tile>(Tile tile, const void* all, i64 index) {
      constexpr int kWidth = Tile::kLength;
      copy(tile,
           {static_cast<const Data*>(all) + index * (kChunk * kWidth), kWidth, kChunk, kWidth});
    };
    const auto keys = [&](KeyTile tile, const Operand& raw, int role) {
      if constexpr (kChannelDecay) {
        prepared(tile, arguments_.decayed, record * (2 + kDelta) + role);
      } else {
        copy(tile, chunk.rows_of<Data>(raw, key_head, arguments_.key_width));
      }
    };
    if constexpr (kMemory.uses_queries) keys(stage.queries(), arguments_.q, 0);
    if constexpr (kMemory.uses_write_keys) keys(stage.write_keys(), arguments_.k, 1);
    if constexpr (kChannelDecay && kDelta) keys(stage.read_keys(), arguments_.k, 2);
    copy(stage.values(),
         chunk.rows_of<Data>(arguments_.source, head_, arguments_.value_width, first_value_));
    if constexpr (kChannelDecay && kMemory.uses_scores)
      prepared(stage.scores(), arguments_.scores, record);
    if constexpr (kDelta) prepared(stage.inverse(), arguments_.inverses, record);
    cp_async_bytes<kThreads, kMemory.factor_bytes>(
        stage.address + kMemory.factors, kChannelDecay
                                             ? arguments_.decays + record * kKeys
                                             : arguments_.factors + record * (kFactors * kChunk));
  }

  void step(const Stage& stage, const Piece& chunk) {
    Steps scores;
    Steps outputs;
    Steps recalled;
    Steps errors;
    if constexpr (kDelta || kOutput)
      start_reads<kDelta, kOutput>(stage, scores, recalled, stage.read_keys(), outputs,
                                   stage.queries());
    keep_state(chunk);
    finish_scores<kDelta + kOutput>(stage, scores);

    const Steps values = load_fragment<kChunk>(mn_major(stage.values()), warp_row());
    if constexpr (kDelta) {
      Mma::template wait<kOutput>(recalled);
      Steps rest = stage.times(recalled, kReadEntry);
#pragma unroll
      for (int i = 0; i < Steps::kCount; ++i) rest.at[i] = values.at[i] - rest.at[i];
      Mma::start(errors, Mma::operand(rest), k_major(stage.inverse()), false);
    } else {
      errors = values;
    }
    decay_state(stage);
    if constexpr (kOutput) {
      Mma::template wait<kDelta>(outputs);
      outputs = with_skip(stage.times(outputs, kQueryEntry), values);
    }
    if constexpr (kFindsScores) Mma::publish();
    if constexpr (kDelta) Mma::template wait<0>(errors);

    if constexpr (kOutput) Mma::start(outputs, cancelling(errors), k_major(stage.scores()), true);
    // A wide state leaves no room for the operands of both products.
    if constexpr (kOutput && kIsWide) Mma::template wait<0>(outputs);
    Mma::start(state_, cancelling(stage.times(errors, kWriteExit)), mn_major(stage.write_keys()),
               true);
    if constexpr (kOutput) {
      Mma::template wait<1>(outputs);
      write_result(stage, chunk, outputs);
    } else if (kDelta && arguments_.result.data != nullptr) {
      write_result(stage, chunk, errors);
    }
    Mma::template wait<0>(state_);
  }

  /// The same, one product at a time. Beside a wide state and the errors there are no registers to
  /// overlap them, and ptxas would serialise every wgmma.
  void step_in_turn(const Stage& stage, const Piece& chunk) {
    Steps scores;
    Steps outputs;
    Steps rest;
    Steps errors;
    keep_state(chunk);
    start_reads<true, true>(stage, scores, rest, stage.read_keys(), outputs, stage.queries());
    Mma::template wait<0>(rest, outputs);
    const Steps values = load_fragment<kChunk>(mn_major(stage.values()), warp_row());
    rest = stage.times(rest, kReadEntry);
#pragma unroll
    for (int i = 0; i < Steps::kCount; ++i) rest.at[i] = values.at[i] - rest.at[i];
    Mma::start(errors, Mma::operand(rest), k_major(stage.inverse()), false);
    Mma::template wait<0>(errors);

    outputs = stage.times(outputs, kQueryEntry);
    if constexpr (kFindsScores) Mma::publish();
    Mma::start(outputs, cancelling(errors), k_major(stage.scores()), true);
    Mma::template wait<0>(outputs);
    write_result(stage, chunk, outputs);

    decay_state(stage);
    Mma::start(state_, cancelling(stage.times(errors, kWriteExit)), mn_major(stage.write_keys()),
               true);
    Mma::template wait<0>(state_);
  }

  /// Where keys are alike, each error undoes the one before, but their roundings would add up.
  static auto cancelling(const Steps& terms) { return Mma::template split_operand<kDelta>(terms); }

  /// dE = P^T dO + Kw dS',   dV = R^T dE,   dS = exp(G_last) dS' + Qr^T dO - delta Kr^T dV.
  void step_back(const Stage& stage, const Piece& chunk) {
    Steps scores;
    Steps gradients;
    if constexpr (kMemory.uses_scores)
      start_reads<true, false>(stage, scores, gradients, stage.write_keys(), gradients, {});
    keep_state(chunk);
    finish_scores<1>(stage, scores);
    decay_state(stage);

    const Steps grad_outputs = load_fragment<kChunk>(mn_major(stage.values()), warp_row());
    if constexpr (kMemory.uses_scores) {
      Mma::template wait<0>(gradients);
      gradients = with_skip(stage.times(gradients, kWriteExit), grad_outputs);
      if constexpr (kFindsScores) Mma::publish();
      Mma::start(gradients, Mma::operand(grad_outputs), mn_major(stage.scores()), true);
    }
    Mma::start(state_, Mma::operand(stage.times(grad_outputs, kQueryEntry)),
               mn_major(stage.queries()), true);
    if constexpr (kMemory.uses_scores) Mma::template wait<1>(gradients);
    if constexpr (kDelta) {
      Steps grad_values;
      Mma::start(grad_values, cancelling(gradients), mn_major(stage.inverse()), false);
      Mma::template wait<0>(grad_values, state_);
      gradients = grad_values;
      Steps removed = stage.times(gradients, kReadEntry);
#pragma unroll
      for (float& own : removed.at) own = -own;
      Mma::start(state_, Mma::operand(removed), mn_major(stage.read_keys()), true);
    }
    if (kOutput && arguments_.result.data != nullptr) write_result(stage, chunk, gradients);
    Mma::template wait<0>(state_);
  }

  /// Starts the scores, and the products of the state with up to two tiles. A wide state leaves no
  /// room for a whole rounded copy, so then it goes in parts, and each product ends at once.
  template <bool kHasFirst, bool kHasSecond>
  void start_reads(const Stage& stage, Steps& scores, Steps& first, KeyTile first_tile,
                   Steps& second, KeyTile second_tile) const {
    using Part = SmemTile<Data, kChunk, kIsWide ? 64 : kKeys>;
    if constexpr (kIsWide) start_scores(stage, scores);
#pragma unroll
    for (int i = 0; i < kKeys / Part::kLength; ++i) {
      const auto state =
          Mma::operand(state_.template columns_from<Part::kLength>(i * Part::kLength));
      const auto part = [&](KeyTile tile) {
        return k_major(Part{tile.address + i * Part::kBytes});
      };
      if constexpr (!kIsWide) start_scores(stage, scores);
      if constexpr (kHasFirst) Mma::start(first, state, part(first_tile), i > 0);
      if constexpr (kHasSecond) Mma::start(second, state, part(second_tile), i > 0);
      if constexpr (kIsWide) Mma::template wait<0>();
    }
  }

  static bool has_scores() { return kChunk == 64 || warp_row() < kChunk; }

  static void start_scores(const Stage& stage, Steps& scores) {
    if constexpr (kFindsScores) {
      if (has_scores())
        Mma::start(scores, k_major(stage.queries()), k_major(stage.write_keys()), false);
      if constexpr (kIsWide) store_scores<0>(stage, scores);
    }
  }

  template <int kPending>
  static void finish_scores(const Stage& stage, Steps& scores) {
    if constexpr (kFindsScores && !kIsWide) store_scores<kPending>(stage, scores);
  }

  template <int kPending>
  static void store_scores(const Stage& stage, Steps& scores) {
    Mma::template wait<kPending>(scores);
    if (!has_scores()) return;
    stage.factors().template decay<false>(scores, kQuery, kWrite);
    store_fragment(k_major(stage.scores()), warp_row(), scores);
  }

  void decay_state(const Stage& stage) {
    const Factors<Data, kChunk> factors = stage.factors();
    float decay = 1;
    if constexpr (kChannelDecay) {
      state_ = scaled(state_, ColumnValues<kKeys>(factors.first));
    } else {
      decay = exp2_approx(factors[kLogDecay][kChunk - 1]);
#pragma unroll
      for (float& own : state_.at) own *= decay;
    }
    if constexpr (!kOutput && !kDelta) {
#pragma unroll
      for (int i = 0; i < kOwnKeys; ++i)
        decays_[i] *= kChannelDecay ? factors.first[(i * kThreads + threadIdx.x) % kKeys] : decay;
    }
  }

  Steps with_skip(Steps sums, const Steps& terms) const {
    if (kHasSkip && arguments_.skip.data != nullptr) {
#pragma unroll
      for (int i = 0; i < Steps::kCount; ++i) sums.at[i] += skip_[i] * terms.at[i];
    }
    return sums;
  }

  /// It goes through the values' tile, where each warp has read its own columns.
  void write_result(const Stage& stage, const Piece& chunk, const Steps& results) const {
    __syncwarp();
    store_fragment(mn_major(stage.values()), warp_row(), results);
    __syncthreads();
    const auto rows = [&](const Operand& data) {
      return chunk.rows_of<Data>(data, head_, arguments_.value_width, first_value_);
    };
    const GmemTile<Data> to = rows(arguments_.result);
    for_each_pack<kThreads>(stage.values(), [&](int line, int index, auto pack) {
      const auto own = [&](const GmemTile<Data>& tile) {
        return const_cast<Data*>(tile.first) + line * tile.stride + index;
      };
      const bool is_inside = line < to.count && index < to.length;
      if constexpr (Config::kGated) {
        if (is_inside && arguments_.z.data != nullptr)
          apply_gate(pack, [&](const Operand& data) { return own(rows(data)); });
      }
      Data* const address = own(to);
      if (is_inside && (!Config::kGated || arguments_.result.data != nullptr)) pack.store(address);
    });
  }

  /// In a backward pass it writes the gradient of z, and leaves that of the output before the gate.
  template <int kCount, class Address>
  void apply_gate(Pack<Data, kCount>& pack, const Address& address) const {
    using Values = Vector<float, kCount>;
    const auto widened = [](const Pack<Data, kCount>& own) {
      return Values::of([&](int i) { return widen(own.get(i)); });
    };
    const auto read = [&](const Operand& data) {
      Pack<Data, kCount> own;
      own.load(address(data));
      return widened(own);
    };
    const auto set = [&](const Values& values) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) pack.set(i, narrow<Data>(values[i]));
    };
    const Values z = read(arguments_.z);
    Values gated = widened(pack);
    if (arguments_.grad_y.data != nullptr) {
      const Values grad_y = read(arguments_.grad_y);
      set(gated * grad_y * channelwise::silu_slope(z));
      if (arguments_.grad_z.data != nullptr) pack.store(address(arguments_.grad_z));
      gated = grad_y;
    }
    set(gated * channelwise::silu(z));
  }

  void keep_state(const Piece& chunk) const {
    if (!Config::kKeepsStates || arguments_.kept_states == nullptr) return;
    const i64 tile = record_of(chunk) * arguments_.slices + first_value_ / kValueSlice;
    const Data* const to =
        static_cast<Data*>(arguments_.kept_states) + tile * (kValueSlice * kKeys);
#pragma unroll
    for (int first = 0; first < kKeys; first += kRunGroup) {
      store_runs(GmemTile<Data>{to + first * kValueSlice, kRunGroup, kValueSlice, kRunGroup},
                 state_.template columns_from<kRunGroup>(first));
    }
  }

  /// Calls `visit(element, address)` for those of the state that lie inside a tensor of states.
  template <class Visit>
  void for_each_element(const Operand& states, i64 index, int values, const Visit& visit) {
    if (states.data == nullptr) return;
    float* const first = static_cast<float*>(states.data) +
                         states.offset(index, head_, Steps::column_of(0)) +
                         value_of(0) * states.strides[3];
    // Widths are multiples of 16, so a warp's rows are all inside or all outside.
    if (value_of(0) >= values) return;
#pragma unroll
    for (int i = 0; i < state_.kCount; ++i) {
      if (i / 8 * 16 >= arguments_.key_width) break;
      visit(state_.at[i],
            first + (i / 4 * 8 + i % 2) * states.strides[2] + i / 2 % 2 * 8 * states.strides[3]);
    }
  }

  void read_state() {
    // The slices past the values start as rows of the identity.
    const int unit =
        kDelta && !kOutput ? value_of(0) - arguments_.value_slices() * kValueSlice : -16;
#pragma unroll
    for (int i = 0; i < state_.kCount; ++i)
      state_.at[i] =
          kDelta && !kOutput && unit + i / 2 % 2 * 8 == state_.column_of(i) ? 1.0F : 0.0F;
    if (finds_maps(arguments_)) return;
    for_each_element(arguments_.entry_state, segment_.slot, arguments_.value_width,
                     [](float& own, const float* from) { own = *from; });
  }

  void write_state(const Operand& states, i64 index, int values) {
    for_each_element(states, index, values, [](float own, float* to) { *to = own; });
  }

  void write_map(i64 index) const {
    float* const map = arguments_.maps + index * arguments_.map_rows * kKeys;
#pragma unroll
    for (int i = 0; i < state_.kCount; i += 2) {
      *reinterpret_cast<float2*>(map + value_of(i) * kKeys + state_.column_of(i)) = {
          state_.at[i], state_.at[i + 1]};
    }
#pragma unroll
    for (int i = 0; i < kOwnKeys; ++i) {
      const int key = i * kThreads + threadIdx.x;
      if (!kDelta && first_value_ == 0 && key < kKeys)
        map[(arguments_.map_rows - 1) * kKeys + key] = decays_[i];
    }
  }

  static constexpr bool kHasSkip = kOutput && !kDelta && !kChannelDecay;
  static constexpr int kOwnKeys = (kKeys + kThreads - 1) / kThreads;

  const Arguments& arguments_;
  const Piece& segment_;
  int head_;
  int first_value_;
  int chunks_;
  u32 first_slot_;
  AccFragment<kKeys> state_;
  RowValues skip_;
  float decays_[2] = {1, 1};  ///< Of the whole segment, for its map.
};

}  // namespace structjit::kernels::linear_attention
