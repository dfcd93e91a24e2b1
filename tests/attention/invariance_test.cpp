// With batch_invariant, a token has the same bits however it is served.

#include <cstring>
#include <numeric>

#include "core/arithmetic.hpp"
#include "tests/attention/scenario.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

constexpr std::int64_t kTokens = 2304;
constexpr std::int64_t kKeyHeads = 2;
constexpr std::int64_t kHeads = 4;
constexpr std::int64_t kDepth = 64;
constexpr std::int64_t kPageSize = 48;

/// A call's queries are these tokens of one prompt, and its keys are all those up to them.
struct Chunk {
  std::int32_t begin;
  std::int32_t end;
};
using Chunks = std::vector<Chunk>;

/// Serves chunks of one prompt in several ways, and compares each with one prefill of all of it.
/// Every tensor's memory is [tokens, heads, d].
template <class T>
class Prompt {
 public:
  Prompt(const Stream& stream, AttentionWindow window, bool sinks)
      : stream_(stream), window_(window), has_sinks_(sinks) {
    Results first(stream_, kTokens);
    dense(stream_, q_.view(), k_.view(), v_.view(), 1, first, options());
    out_ = first.out.download(stream_);
    lse_ = first.lse.download(stream_);
    REQUIRE(std::ranges::all_of(out_, [](T x) { return std::isfinite(static_cast<float>(x)); }));
  }

  void check_alone(Chunk chunk) const {
    INFO("alone");
    const auto tokens = [](const Buffer<T>& all, Chunk own) {
      const std::int64_t heads = all.shape()[1];
      return Rows(all.view().device(), all.data() + own.begin * heads * kDepth,
                  {own.end - own.begin, heads, kDepth});
    };
    check({chunk}, {0}, chunk.end - chunk.begin, [&](const Stream& on, Results& results) {
      dense(on, tokens(q_, chunk), tokens(k_, {0, chunk.end}), tokens(v_, {0, chunk.end}), 1,
            results, options());
    });
  }

  void check_padded(const Chunks& chunks) const {
    INFO("padded");
    std::int32_t room = 0;
    for (const auto [begin, end] : chunks) room = std::max(room, end - begin);
    constexpr std::int32_t kKeyRoom = kTokens + 200;
    std::vector<std::int32_t> places;
    std::vector<std::int32_t> key_places;
    std::vector<std::int32_t> starts;
    std::vector<std::int32_t> ends;
    std::vector<std::int32_t> lengths;
    for (std::int32_t n = 0; const auto [begin, end] : chunks) {
      starts.push_back((n + 1) * 37 % 200);
      ends.push_back(starts.back() + end);
      lengths.push_back(end - begin);
      places.push_back(n * room);
      key_places.push_back(n++ * kKeyRoom + starts.back());
    }
    const std::int64_t batch = std::ssize(chunks);
    const Buffer<T> q = gather(q_, chunks, places, batch * room);
    const Buffer<T> k = gather(k_, keys_of(chunks), key_places, batch * kKeyRoom);
    const Buffer<T> v = gather(v_, keys_of(chunks), key_places, batch * kKeyRoom);
    const std::array numbers{upload(starts), upload(ends), upload(lengths)};
    AttentionOptions own = options();
    own.key_starts = numbers[0].view();
    own.key_lengths = numbers[1].view();
    own.query_lengths = numbers[2].view();
    check(chunks, places, batch * room, [&](const Stream& on, Results& results) {
      dense(on, q.view(), k.view(), v.view(), batch, results, own);
    });
  }

  /// The maximum lengths are far too small.
  void check_packed(const Chunks& chunks) const {
    INFO("packed");
    const std::vector<std::int32_t> places = offsets_of(chunks);
    const std::vector<std::int32_t> key_places = offsets_of(keys_of(chunks));
    const Buffer<T> q = gather(q_, chunks, places, places.back());
    const Buffer<T> k = gather(k_, keys_of(chunks), key_places, key_places.back());
    const Buffer<T> v = gather(v_, keys_of(chunks), key_places, key_places.back());
    const std::array offsets{upload(places), upload(key_places)};
    AttentionOptions own = options();
    own.packed = {offsets[0].view(), offsets[1].view(), 3, 1030};
    check(chunks, places, places.back(), [&](const Stream& on, Results& results) {
      attention(on, q.view(), k.view(), v.view(), results.out.view(), results.packed_lse(), own);
    });
  }

  /// The sequences share their pages.
  void check_paged(const Chunks& chunks) const {
    INFO("paged");
    constexpr std::int64_t kPages = kTokens / kPageSize;
    const std::vector<std::int32_t> places = offsets_of(chunks);
    const std::int64_t batch = std::ssize(chunks);
    std::vector<std::int32_t> pages(batch * kPages);
    for (std::int32_t i = 0; std::int32_t& page : pages)
      page = static_cast<std::int32_t>(i++ % kPages);
    std::vector<std::int32_t> ends;
    for (const Chunk chunk : chunks) ends.push_back(chunk.end);
    const Buffer<T> q = gather(q_, chunks, places, places.back());
    const Buffer<std::int32_t> table(stream_, {batch, kPages}, pages);
    const std::array numbers{upload(ends), upload(places)};
    const auto pool = [&](const Buffer<T>& all) {
      return Rows(stream_.device(), all.data(), {kPages, kPageSize, kKeyHeads, kDepth}).untyped();
    };
    PagedAttentionOptions own{.window = window_, .sinks = options().sinks, .batch_invariant = true};
    if (places.back() != batch) own.query_offsets = numbers[1].view();
    check(chunks, places, places.back(), [&](const Stream& on, Results& results) {
      own.lse = results.packed_lse();
      paged_attention(on, q.view(), {pool(k_), pool(v_), table.view(), numbers[0].view()},
                      results.out.view(), own);
    });
  }

 private:
  using Rows = TensorView<const T>;

  struct Results {
    Results(const Stream& stream, std::int64_t tokens)
        : out(stream, {tokens, kHeads, kDepth},
              std::vector(tokens * kHeads * kDepth, T(std::nanf("")))),
          lse(stream, {tokens, kHeads}, std::vector(tokens * kHeads, std::nanf(""))) {}

    TensorView<float> packed_lse() {
      return {lse.view().device(), lse.data(), {kHeads, lse.shape()[0]}, {1, kHeads}};
    }

    Buffer<T> out;
    Buffer<float> lse;
  };

  static Chunks keys_of(Chunks chunks) {
    for (Chunk& chunk : chunks) chunk.begin = 0;
    return chunks;
  }

  static std::vector<std::int32_t> offsets_of(const Chunks& chunks) {
    std::vector<std::int32_t> offsets{0};
    for (const auto [begin, end] : chunks) offsets.push_back(offsets.back() + end - begin);
    return offsets;
  }

  static void dense(const Stream& on, const Rows& q, const Rows& k, const Rows& v,
                    std::int64_t batch, Results& results, const AttentionOptions& options) {
    const auto batched = [&]<class Element>(const TensorView<Element>& rows) {
      const std::int64_t length = rows.shape()[0] / batch;
      const std::int64_t heads = rows.shape()[1];
      return TensorView<Element>(on.device(), rows.data(), {batch, heads, length, kDepth},
                                 {length * heads * kDepth, kDepth, heads * kDepth, 1});
    };
    const std::int64_t queries = q.shape()[0] / batch;
    attention(
        on, batched(q), batched(k), batched(v), batched(results.out.view()),
        {on.device(), results.lse.data(), {batch, kHeads, queries}, {queries * kHeads, 1, kHeads}},
        options);
  }

  [[nodiscard]] AttentionOptions options() const {
    AttentionOptions own{.causal = true, .window = window_, .batch_invariant = true};
    if (has_sinks_) own.sinks = sinks_.view();
    return own;
  }

  Buffer<T> draw(std::int64_t heads, float size) {
    std::vector<T> values(kTokens * heads * kDepth);
    for (T& value : values) value = T(std::uniform_real_distribution(-size, size)(random_));
    return {stream_, {kTokens, heads, kDepth}, values};
  }

  [[nodiscard]] Buffer<std::int32_t> upload(const std::vector<std::int32_t>& values) const {
    return {stream_, {std::ssize(values)}, values};
  }

  /// Puts each chunk of a tensor at its place among NaN.
  [[nodiscard]] Buffer<T> gather(const Buffer<T>& all, const Chunks& chunks,
                                 const std::vector<std::int32_t>& places,
                                 std::int64_t tokens) const {
    const std::int64_t size = all.shape()[1] * kDepth;
    const std::vector<T> from = all.download(stream_);
    std::vector values(tokens * size, T(std::nanf("")));
    for (std::size_t n = 0; const auto [begin, end] : chunks)
      std::copy_n(&from[begin * size], (end - begin) * size, &values[places[n++] * size]);
    return {stream_, {tokens, all.shape()[1], kDepth}, values};
  }

  void check(const Chunks& chunks, const std::vector<std::int32_t>& places, std::int64_t tokens,
             const std::function<void(const Stream&, Results&)>& call) const {
    Results unused(stream_, tokens);
    for_each_candidate(
        stream_, [&](const Stream& on) { call(on, unused); },
        [&](const Stream& on) {
          Results results(stream_, tokens);
          call(on, results);
          const std::vector<T> out = results.out.download(stream_);
          const std::vector<float> lse = results.lse.download(stream_);
          for (std::size_t n = 0; const Chunk chunk : chunks) {
            INFO(concat("tokens ", chunk.begin, " to ", chunk.end));
            const std::int64_t place = places[n++];
            const auto is_same = [&](const auto& own, const auto& whole, std::int64_t size) {
              return std::memcmp(&own[place * size], &whole[chunk.begin * size],
                                 (chunk.end - chunk.begin) * size * sizeof(own[0])) == 0;
            };
            CHECK(is_same(out, out_, kHeads * kDepth));
            CHECK(is_same(lse, lse_, kHeads));
          }
        });
  }

  Stream stream_;
  AttentionWindow window_;
  bool has_sinks_;
  std::mt19937_64 random_{4};
  Buffer<T> q_ = draw(kHeads, 3);
  Buffer<T> k_ = draw(kKeyHeads, 1);
  Buffer<T> v_ = draw(kKeyHeads, 1);
  Buffer<float> sinks_{stream_, {kHeads}, std::vector{0.5F, 7.F, -2.F, 3.F}};
  std::vector<T> out_;
  std::vector<float> lse_;
};

template <class T>
void check_invariance(const Stream& stream, bool paged, bool sinks) {
  const Chunks mixed{{2303, 2304}, {0, 70},      {1000, 1130}, {1023, 1024},
                     {2040, 2057}, {1024, 1025}, {1500, 1516}};
  const Chunks few_decodes{{2200, 2201}, {0, 1}};
  Chunks decodes;
  for (std::int32_t token = 5; token < kTokens; token += 127) decodes.push_back({token, token + 1});
  for (const std::int64_t left : {-1, 100, 1200}) {
    INFO(concat("window ", left));
    const Prompt<T> prompt(stream, {left, 0}, sinks);
    if (paged) {
      for (const Chunks& chunks : {mixed, few_decodes, decodes, Chunks{{0, kTokens}}})
        prompt.check_paged(chunks);
      prompt.check_packed(mixed);
    } else {
      for (const Chunk chunk :
           {Chunk{0, kTokens}, {2303, 2304}, {1024, 1025}, {1001, 2100}, {3, 70}})
        prompt.check_alone(chunk);
      for (const Chunks& chunks : {mixed, few_decodes, decodes}) prompt.check_padded(chunks);
    }
  }
}

}  // namespace

DEVICE_TEST("attention: bits depend on no cut, batch or padding in bf16") {
  check_invariance<bf16>(stream, false, true);
}
DEVICE_TEST("attention: bits depend on no cut, batch or padding in f32") {
  check_invariance<float>(stream, false, false);
}
DEVICE_TEST("attention: pages and packing change no bit in bf16") {
  check_invariance<bf16>(stream, true, true);
}
DEVICE_TEST("attention: pages and packing change no bit in f32") {
  check_invariance<float>(stream, true, false);
}

DEVICE_TEST("attention: batch invariance keeps the accuracy") {
  for (const DType dtype : {DType::bf16, DType::f32}) {
    for (const std::int64_t queries : {1, 70}) {
      check_attention(stream, {.dtype = dtype,
                               .batch = 3,
                               .group = 2,
                               .queries = queries,
                               .keys = 2300,
                               .causal = true,
                               .window = {queries == 1 ? -1 : 1200, 0},
                               .key_lengths = {2300, 1024, 2100},
                               .backward = false,
                               .sinks = dtype == DType::bf16,
                               .key_starts = {0, 9, 1030},
                               .batch_invariant = true});
    }
  }
}

TEST_CASE("attention: one head's decoding is shared among threads, which changes no bit") {
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  constexpr std::int64_t kKeys = 40000;
  std::vector<float> values(kKeys * kDepth);
  for (float i = 0; float& value : values) value = std::sin(i++);
  const Buffer<float> q(*stream, {1, 1, 1, kDepth}, std::span(values).last(kDepth));
  const Buffer<float> k(*stream, {1, 1, kKeys, kDepth}, values);
  const auto result = [&](const Stream& on, bool batch_invariant) {
    Buffer<float> out(on.device(), q.shape());
    attention(on, q.view(), k.view(), k.view(), out.view(), {.batch_invariant = batch_invariant});
    return out.download(on);
  };
  for (const bool batch_invariant : {false, true}) {
    Settings own = settings();
    own.num_threads = 1;
    const std::vector<float> expected = result(stream->with_settings(own), batch_invariant);
    own.num_threads = 4;
    CHECK(result(stream->with_settings(own), batch_invariant) == expected);
    std::int64_t tasks = 0;
    const Stream backwards =
        stream->with_settings(own).with_parallel_for([&](std::int64_t count, const auto& body) {
          tasks = std::max(tasks, count);
          for (std::int64_t task = count; task > 0; --task) body(task - 1, task);
        });
    CHECK(result(backwards, batch_invariant) == expected);
    CHECK(tasks >= 8);
  }
}
