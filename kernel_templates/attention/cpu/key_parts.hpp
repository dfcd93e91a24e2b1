#pragma once

#include "attention/cpu/row_lanes.hpp"
#include "attention/score_mod.hpp"

// Split-KV: the steps of a forward tile, cut into parts that each get a softmax of their own.
// `for_each_step` gives a step's keys, whether some row does not see one of them, and whether
// they are in a partial block.
namespace structjit::kernels {

/// At most `most` nearly equal runs of steps, none much shorter than a segment.
template <class Config>
class EqualParts {
 public:
  EqualParts(const AttentionArguments& arguments, const Tile& tile, int most)
      : steps_(tile, arguments.by_query, tile.first_head),
        line_(arguments, tile, tile.first_head),
        count_(clamp(steps_.steps() / (kSegmentKeys / Config::kStep), 1, most)) {}

  int count() const { return count_; }

  template <class Visit>
  void for_each_step(int part, const Visit& visit) const {
    const int end = first_step(part + 1);
    for (int number = first_step(part); number < end; ++number) {
      const auto step = steps_[number];
      const Interval keys = tokens_of<Config::kStep>(steps_, step);
      if (!keys.is_empty())
        visit(keys, steps_.is_masked(step), line_.slot_of(keys.begin) != kNotPartial);
    }
  }

 private:
  int first_step(int part) const { return static_cast<int>(i64{steps_.steps()} * part / count_); }

  Walk<Config::kStep, Config::kBlock> steps_;
  PartialLine<Config> line_;
  int count_;
};

/// For batch invariance: segments and steps lie at fixed distances from the sequence's first key.
/// Those that a row does not see leave its sums exactly as they are.
template <class Config>
class FixedSegments {
  static constexpr int kStep = Config::kStep;
  static_assert(kSegmentKeys % kStep == 0 && Config::kBlock == 0);

 public:
  FixedSegments(const AttentionArguments& /*arguments*/, const Tile& tile, int /*most*/)
      : readable_(tile.band.seen_by_any(tile.tokens)),
        unmasked_(tile.band.seen_by_all(tile.tokens)),
        first_(readable_.begin - (readable_.begin - tile.band.first_column) % kSegmentKeys) {}

  int count() const {
    return readable_.is_empty() ? 1 : (readable_.end - first_ + kSegmentKeys - 1) / kSegmentKeys;
  }

  template <class Visit>
  void for_each_step(int part, const Visit& visit) const {
    const int begin = first_ + part * kSegmentKeys;
    const int end = smallest(begin + kSegmentKeys, readable_.end);
    for (int first = begin; first < end; first += kStep) {
      const Interval keys = Interval{first, first + kStep}.within(readable_);
      if (!keys.is_empty())
        visit(keys, keys.begin < unmasked_.begin || keys.end > unmasked_.end, false);
    }
  }

 private:
  Interval readable_;
  Interval unmasked_;
  int first_;
};

template <class Config>
using KeyParts = Conditional<Config::kInvariant, FixedSegments<Config>, EqualParts<Config>>;

}  // namespace structjit::kernels
