#pragma once

#include "attention/cuda/warp_tile.hpp"

namespace structjit::kernels {

/// A Walk whose steps also say which page each of their tokens is in.
template <class Config>
class PagedSteps {
  using Steps = typename WarpTile<Config>::Steps;
  /// A lane looks up one token in each.
  static constexpr int kRounds = (Config::kStep + kWarpThreads - 1) / kWarpThreads;

 public:
  struct Step : Steps::Step {
    int pages[kRounds];  ///< -1 for a token that must be read as zero.
  };

  PagedSteps(const Steps& steps, const PageTable& table, i64 sequence)
      : steps_(steps), table_(table), sequence_(sequence) {}

  int steps() const { return steps_.steps(); }

  Step operator[](int number) const {
    Step step{steps_[number]};
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int token = token_of(step, round);
      step.pages[round] =
          steps_.readable().holds(token) ? PageSlot::of(table_, sequence_, token).page : -1;
    }
    return step;
  }

  /// For WarpTile::load_lines.
  auto lines_of(const Step& step, const HeadTensor& pool, int head) const {
    using Stored = typename Config::Stored;
    struct Rows {
      const Stored* at[kRounds];
    } rows;
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int token = token_of(step, round);
      const PageSlot slot{step.pages[round],
                          token - table_.of_page_size.quotient(token) * table_.page_size};
      rows.at[round] =
          slot.is_in(table_) ? pool.row<const Stored>(slot.page, head, slot.token) : nullptr;
    }
    return [rows](int line) {
      // The lines that a warp asks for together are in one round.
      const Stored* row = shuffle_from(pick(rows.at, line / kWarpThreads), line % kWarpThreads);
      return Line<Stored>{row, row != nullptr};
    };
  }

 private:
  static int token_of(const Step& step, int round) {
    return step.first[0] + round * kWarpThreads + lane_index();
  }

  Steps steps_;
  const PageTable& table_;
  i64 sequence_;
};

/// Brings a tile's K and V to shared memory, `kStages` steps of each at a time. They arrive in
/// turn, and as each is taken up, the stage that was just finished is loaded again.
///
/// Latent values come with their keys. FP8 arrives as it is stored, and each thread then widens
/// what it copied itself, so that takes no further barrier.
template <class Config>
class KvStream {
  using Warp = WarpTile<Config>;
  using Data = OperandOf<Config>;
  using Keys = typename Warp::Keys;
  using Values = typename Warp::Values;
  using Walked = typename Warp::Steps;
  using Steps = Conditional<Config::kPaged, PagedSteps<Config>, Walked>;
  static constexpr int kStages = Config::kStages;
  static constexpr bool kLatent = Config::kLatent;
  static constexpr bool kWidens = !kSame<typename Config::Stored, Data>;
  static_assert(!kLatent || kStages > 1);

 public:
  /// Its shared memory starts at `address`.
  KvStream(const AttentionArguments& arguments, const Tile& tile, const Walked& walk, u32 address)
      : arguments_(arguments),
        tile_(tile),
        queue_(steps_of(arguments, tile, walk)),
        head_(tile.first_head / arguments.group),
        address_(address) {
#pragma unroll
    for (int ahead = 0; ahead < kStages; ++ahead) {
      start_keys(ahead);
      if (ahead < kStages - 1) start_values(ahead);
    }
  }

  bool has_step() const { return queue_.has(0); }
  int number() const { return queue_.number(); }
  const typename Warp::Step& step() const { return queue_[0]; }
  void advance() { queue_.advance(); }

  // The whole block calls these two in turn. Each is a barrier.

  typename Keys::Streamed take_keys() {
    cp_async_wait<2 * kStages - (kLatent ? 3 : 2)>();
    if constexpr (kWidens) widen_stage<Keys>(keys(), stage_of(0));
    __syncthreads();
    start_values(kStages - 1);
    return keys();
  }

  typename Values::Streamed take_values() {
    if constexpr (!kLatent) cp_async_wait<2 * kStages - 2>();
    if constexpr (kWidens && !kLatent) widen_stage<Values>(values(), stage_of(0) + kKeyBytes);
    __syncthreads();
    start_keys(kStages);
    return values();
  }

 private:
  static constexpr int kStoredBytes = sizeof(typename Config::Stored);
  static constexpr int kKeyBytes = Config::kStep * Keys::kDepth * kStoredBytes;
  static constexpr int kValueBytes = kLatent ? 0 : Config::kStep * Values::kDepth * kStoredBytes;
  static constexpr int kWidenedBytes =
      kWidens ? Keys::Streamed::kBytes + Values::Streamed::kBytes : 0;

  static Steps steps_of(const AttentionArguments& arguments, const Tile& tile, const Walked& walk) {
    if constexpr (Config::kPaged) {
      return {walk, arguments.page_table, tile.keys.batch};
    } else {
      return walk;
    }
  }

  u32 stage_of(int ahead) const {
    return address_ + kWidenedBytes + u32(number() + ahead) % kStages * (kKeyBytes + kValueBytes);
  }

  typename Keys::Streamed keys() const {
    if constexpr (!kWidens) return {stage_of(0)};
    // Other warps may still be reading the last step's latent values.
    return {address_ + (kLatent ? u32(number()) % 2 * Keys::Streamed::kBytes : 0)};
  }
  typename Values::Streamed values() const {
    if constexpr (kLatent) return {keys().address};
    return {keys().address + Keys::Streamed::kBytes};
  }

  // A latent stage is free only when its values are, so it is loaded in their turn.
  void start_keys(int ahead) {
    if constexpr (!kLatent) start<Keys>(ahead, arguments_.k, 0);
    cp_async_commit();
  }
  void start_values(int ahead) {
    start<Values>(ahead, kLatent ? arguments_.k : arguments_.v, kLatent ? 0 : kKeyBytes);
    cp_async_commit();
  }

  auto lines_of(int ahead, const HeadTensor& tensor) const {
    if constexpr (Config::kPaged) {
      return queue_.steps().lines_of(queue_[ahead], tensor, head_);
    } else {
      return Warp::lines_of(queue_[ahead], queue_.steps().readable(),
                            tile_.keys.row<const Data>(tensor, head_, 0), tensor.token_stride);
    }
  }

  template <class Tiles>
  void start(int ahead, const HeadTensor& tensor, int offset) const {
    if (!queue_.has(ahead)) return;
    const u32 to = stage_of(ahead) + offset;
    if constexpr (kWidens) {
      for_each_stored<Tiles>(lines_of(ahead, tensor),
                             [&](Line<Float8> source, int line, int index) {
                               cp_async_16(to + line * Tiles::kDepth + index, source.data + index,
                                           source.is_present && index < Tiles::kWidth);
                             });
    } else {
      Warp::template load_lines<Tiles>(typename Tiles::Streamed{to}, lines_of(ahead, tensor));
    }
  }

  template <class Tiles, class LineAt, class Visit>
  static void for_each_stored(const LineAt& line_at, const Visit& visit) {
    constexpr int kPacks = Tiles::kDepth / 16;
    Warp::template for_each_pack<Float8, Config::kStep, Tiles::kDepth,
                                 smallest(kPacks & -kPacks, 8)>(line_at, visit);
  }

  template <class Tiles>
  static void widen_stage(typename Tiles::Streamed to, u32 from) {
    // Half the lanes write their two halves the other way round, or they would share banks.
    const bool swaps = kIs16Bit<Data> && (Warp::thread() & 4) != 0;
    const auto no_source = [](int) { return 0; };
    // All the loads come first, since the compiler cannot move one past a store.
    uint4 stored[Config::kStep * Tiles::kDepth / 16 / Warp::kThreads + Tiles::kDepth / 16];
    int count = 0;
    for_each_stored<Tiles>(no_source, [&](int, int line, int index) {
      stored[count++] = *shared_pointer<uint4>(from + line * Tiles::kDepth + index);
    });
    count = 0;
    for_each_stored<Tiles>(no_source, [&](int, int line, int index) {
      const auto [a, b, c, d] = stored[count++];
      const u32 words[] = {swaps ? c : a, swaps ? d : b, swaps ? a : c, swaps ? b : d};
#pragma unroll
      for (int part = 0; part < sizeof(Data); ++part) {
        *shared_pointer<uint4>(to.at(line, index + (part ^ swaps) * 16 / sizeof(Data))) =
            widened(words + part * 4 / sizeof(Data));
      }
    });
  }

  /// The 16 bytes of Data that the first FP8 elements of `words` make. Nothing is rounded.
  static uint4 widened(const u32* words) {
    u32 wide[4];
#pragma unroll
    for (int pair = 0; pair < 8 / sizeof(Data); ++pair) {
      const u32 halves = halves_from_float8(words[pair / 2], pair % 2 == 1);
      if constexpr (kIs16Bit<Data>) {
        wide[pair] = halves;
      } else {
        wide[2 * pair] = __float_as_uint(float_from_half(u16(halves)));
        wide[2 * pair + 1] = __float_as_uint(float_from_half(u16(halves >> 16)));
      }
    }
    return {wide[0], wide[1], wide[2], wide[3]};
  }

  const AttentionArguments& arguments_;
  const Tile& tile_;
  StepQueue<Steps, kStages> queue_;
  int head_;
  u32 address_;
};

}  // namespace structjit::kernels
