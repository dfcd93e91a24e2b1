#pragma once

#include "attention/cuda/groups/roles.hpp"
#include "attention/cuda/results.hpp"

namespace structjit::kernels {

/// A tile of queries gives their gradient. A tile of keys gives those of the keys and the values.
///
/// With `kSumsQueries`, a tile of keys also adds its share to the gradient of each query it meets.
/// That takes five products in all rather than seven, but the shares arrive in no fixed order.
template <class Config>
class BackwardGroup {
  using Pipe = Pipeline<Config>;
  using Data = typename Config::Data;
  using Scores = Strip<Pipe::kStep>;
  using Sums = Strip<Pipe::kDim>;
  using Note = typename Pipe::StepNote;
  using AlongDim = Operand<typename Pipe::Met, true>;
  using AlongTokens = Operand<typename Pipe::Met, false>;
  static constexpr bool kOwnsKeys = Config::kOwnsKeys;

  // The groups divide the queries of a step between them, or else the columns.
  static constexpr int kSharesAcross = largest(Config::kGroups * kGroupRows / Pipe::kStep, 1);
  using Share = Strip<Pipe::kDim / kSharesAcross>;
  static_assert(!Config::kSumsQueries || (kOwnsKeys && Pipe::kStep <= Pipe::kRows));

 public:
  BackwardGroup(const GroupArguments& arguments, int warp)
      : given_(arguments), call_(arguments.attention), place_{warp}, turns_(place_.group()) {}

  void run() {
#pragma unroll 1
    for (u32 number = 0;; ++number) {
      const int steps = pipe_.take_tile(number);
      if (steps == 0) return;
      const Tile& tile = pipe_.tile_note(number).tile;
      if constexpr (!kOwnsKeys) read_own_terms(tile);
      grad_own_.clear();
      grad_values_.clear();
#pragma unroll 1
      for (int step = 0; step < steps; ++step) take_step(tile);
      pipe_.release(pipe_.tiles);

      store_gradient<Config>(call_, kOwnsKeys ? call_.grad_k : call_.grad_q, tile,
                             kOwnsKeys ? tile.keys : tile.queries, place_.row(), grad_own_,
                             call_.scale);
      if constexpr (kOwnsKeys) {
        store_gradient<Config>(call_, call_.grad_v, tile, tile.keys, place_.row(), grad_values_, 1);
      }
    }
  }

 private:
  void read_own_terms(const Tile& tile) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto [head, token] = tile.row(place_.row() + Scores::row_of(2 * half));
      own_terms_[half] = token < tile.tokens.end
                             ? *tile.queries.row<const RowTerms>(call_.terms, head, token)
                             : RowTerms{};
    }
  }

  /// Those of the query that element `i` belongs to.
  RowTerms terms_of(int i) const {
    if constexpr (!kOwnsKeys) return own_terms_[i / 2 % 2];
    const auto term = [&](const float* terms) {
      const float2 pair = *reinterpret_cast<const float2*>(terms + Scores::column_of(i / 2 * 2));
      return i % 2 == 0 ? pair.x : pair.y;
    };
    return {term(pipe_.terms().lse), term(pipe_.terms().delta)};
  }

  void start_scores(Scores& scores, int owned, typename Pipe::Met met) const {
    open_products();
    start_product(scores, Operand<typename Pipe::Owned, true>{pipe_.owned(owned)},
                  place_.group_row(), AlongDim{met}, 0, false);
    commit_products();
  }

  static void start_sums(Sums& sums, const Square (&squares)[Pipe::kStep / 16],
                         typename Pipe::Met met) {
    pin(sums);
    open_products();
    start_product(sums, squares, AlongTokens{met}, 0);
    commit_products();
  }

  void take_step(const Tile& tile) {
    Scores weights;
    Scores gradients;
    pipe_.first.wait_until_filled();
    turns_.wait();
    start_scores(weights, 0, pipe_.first_met());
    pipe_.second.wait_until_filled();
    start_scores(gradients, 1, pipe_.second_met());
    turns_.pass();

    const Note note = pipe_.step_note();
    const auto scoring = [&] {
      return StripScores<Config>(call_, tile, place_.row(), kOwnsKeys ? note.query_head : -1);
    };
    wait_for_products<1>();
    pin(weights);
    const Scores slopes =
        scoring().to_weights(weights, note.step, [&](int i) { return terms_of(i).lse; });
    if (note.masked) scoring().hide(weights, note.step, 0);

    Square rounded_weights[Pipe::kStep / 16];
    if constexpr (Config::kValuesEarly) {
      round_to_squares<Data>(rounded_weights, weights);
      start_sums(grad_values_, rounded_weights, pipe_.second_met());
    }
    pin(weights);
    wait_for_products<Config::kValuesEarly ? 1 : 0>();
    pin(gradients);
    to_score_gradients(gradients, weights, slopes, [&](int i) { return terms_of(i).delta; });
    if (note.masked) {
      scoring().hide(gradients, note.step, 0);
      if constexpr (Config::kSumsQueries) clear_padding(gradients, tile);
    }

    Square rounded_gradients[Pipe::kStep / 16];
    round_to_squares<Data>(rounded_gradients, gradients);
    if constexpr (Config::kSumsQueries) {
      store_squares(pipe_.exchange(exchange_parity_), place_.row(), rounded_gradients);
      publish_to_async_units();
    }
    if constexpr (kOwnsKeys && !Config::kValuesEarly) {
      round_to_squares<Data>(rounded_weights, weights);
      start_sums(grad_values_, rounded_weights, pipe_.second_met());
    }
    Share share;
    if constexpr (Config::kSumsQueries) start_share(share);
    start_sums(grad_own_, rounded_gradients, pipe_.first_met());
    wait_for_products<1>();
    pipe_.release(pipe_.second);
    if constexpr (Config::kSumsQueries) add_share(share, tile, note);
    wait_for_products<0>();
    pin(grad_own_);
    if constexpr (kOwnsKeys) pin(grad_values_);
    pipe_.release(pipe_.first);
  }

  void clear_padding(Scores& gradients, const Tile& tile) const {
    const int rows = tile.tokens.end - tile.tokens.begin - place_.row();
#pragma unroll
    for (int i = 0; i < gradients.kCount; ++i) {
      if (gradients.row_of(i) >= rows) gradients.at[i] = 0;
    }
  }

  int share_row() const { return place_.group() / kSharesAcross * kGroupRows; }
  int share_column() const { return place_.group() % kSharesAcross * (Pipe::kDim / kSharesAcross); }

  /// A group writes to one of two exchanges in turn. It is back at the first only after the next
  /// step's barrier, which the others reach after they have read it.
  void start_share(Share& share) {
    NumberedBarrier<Config::kGroups * kGroupThreads>{1}.arrive_and_wait();
    open_products();
    start_product(share, Operand<typename Pipe::Exchange, false>{pipe_.exchange(exchange_parity_)},
                  share_row(), Operand<typename Pipe::Owned, false>{pipe_.owned(0)}, share_column(),
                  false);
    commit_products();
    exchange_parity_ ^= 1;
  }

  void add_share(Share& share, const Tile& tile, const Note& note) const {
    pin(share);
    const Interval met = tile.band.seen_by_any(tile.tokens);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int token =
          note.step.first[0] + share_row() + place_.row() % kGroupRows + share.row_of(2 * half);
      if (!met.holds(token)) continue;
      float* own = tile.queries.row<float>(given_.grad_q_sums, note.query_head, token) +
                   share_column() + lane_index() % 4 * 4;
#pragma unroll
      for (int i = 2 * half; i < share.kCount; i += 8) {
        asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
                     :
                     : "l"(own + i / 8 * 16), "f"(share.at[i]), "f"(share.at[i + 1]),
                       "f"(share.at[i + 4]), "f"(share.at[i + 5])
                     : "memory");
      }
    }
  }

  const GroupArguments& given_;
  const AttentionArguments& call_;
  WarpPlace place_;
  Turns<Config::kGroups, Config::kTurns> turns_;
  Pipe pipe_;
  u32 exchange_parity_ = 0;
  RowTerms own_terms_[2];
  Sums grad_own_;
  Sums grad_values_;
};

template <class Config>
using BackwardByGroups = Roles<Config, BackwardGroup<Config>>;

}  // namespace structjit::kernels
