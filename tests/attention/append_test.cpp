// append_to_pages, against a scatter on the host.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/support/test_tensor.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;
using enum ErrorCode;

namespace {

constexpr std::int64_t kPages = 7;
constexpr std::int64_t kPageSize = 5;
constexpr std::int64_t kHeads = 3;

bool same_or_both_nan(const Values& found, const Values& expected) {
  return std::ranges::equal(found, expected, [](Exact a, Exact b) {
    return a == b || (std::isnan(a.real()) && std::isnan(b.real()));
  });
}

/// A pool of NaN, and the rows to append to it.
struct Half {
  Half(const Stream& stream, DType dtype, DType stored, std::int64_t width, float scale,
       const std::vector<std::int32_t>& slots, Placement placement)
      : pages(stream, stored, {kPages, kPageSize, kHeads, width}, placement),
        rows(stream, dtype, {std::ssize(slots), kHeads, width}, placement),
        expected(pages.size(), std::nan("")) {
    std::mt19937_64 random(width);
    const Values values = rows.write(random_values(rows.size(), random));
    const std::int64_t size = kHeads * width;
    for (std::int64_t at = 0; at < std::ssize(values); ++at) {
      const std::int64_t slot = slots[at / size];
      if (slot < 0) continue;
      const float value = static_cast<float>(values[at].real()) / scale;
      expected[slot * size + at % size] =
          stored == DType::e4m3 ? static_cast<float>(Float8E4M3(value)) : value;
    }
  }

  TestTensor pages;
  TestTensor rows;
  Values expected;
};

void check_append(const Stream& stream, DType dtype, bool fp8, std::int64_t k_width,
                  std::int64_t v_width, Placement placement = Placement::dense) {
  INFO(concat(dtype, ", fp8 ", fp8, ", ", k_width, ", placement ", static_cast<int>(placement)));
  std::vector<std::int32_t> slots(kPages * kPageSize);
  std::iota(slots.begin(), slots.end(), 0);
  std::shuffle(slots.begin(), slots.end(), std::mt19937_64(k_width));
  slots.resize(slots.size() - 6);
  slots[3] = -1;
  slots[9] = std::numeric_limits<std::int32_t>::min();
  const Buffer<std::int32_t> on_device(stream, {std::ssize(slots)}, slots);
  // The first saturates half of the keys, and the second makes most values subnormal.
  const float k_scale = fp8 ? 0.0011F : 1;
  const float v_scale = fp8 ? 47 : 1;
  const DType stored = fp8 ? DType::e4m3 : dtype;
  const Half k(stream, dtype, stored, k_width, k_scale, slots, placement);
  const Half v(stream, dtype, stored, v_width, v_scale, slots, placement);
  if (v_width == 0) {
    append_to_pages(stream, k.pages.view(), k.rows.input(), on_device.view(), {.k_scale = k_scale});
  } else {
    append_to_pages(stream, k.pages.view(), v.pages.view(), k.rows.input(), v.rows.input(),
                    on_device.view(), {k_scale, v_scale});
  }
  CHECK(same_or_both_nan(k.pages.read(), k.expected));
  CHECK(same_or_both_nan(v.pages.read(), v.expected));
}

}  // namespace

DEVICE_TEST("append_to_pages: every type, into pages of the same or of FP8") {
  for (const bool fp8 : {false, true}) {
    for (const DType dtype : {DType::f32, DType::f16, DType::bf16})
      check_append(stream, dtype, fp8, 192, 24);
    check_append(stream, DType::bf16, fp8, 576, 0);
  }
}

DEVICE_TEST("append_to_pages: any widths and strides") {
  for (const bool fp8 : {false, true}) {
    check_append(stream, DType::bf16, fp8, 13, 1);
    for (const Placement placement : {Placement::padded, Placement::offset, Placement::transposed,
                                      Placement::flipped, Placement::sparse}) {
      check_append(stream, DType::bf16, fp8, 16, 8, placement);
    }
  }
}

DEVICE_TEST("append_to_pages: FP8 rounds every f16 as the host does") {
  constexpr std::int64_t kCount = 1 << 16;
  std::vector<f16> all(kCount);
  for (int bits = 0; f16 & value : all) value.bits = static_cast<std::uint16_t>(bits++);
  const Buffer<f16> k(stream, {1, 1, kCount}, all);
  Buffer<Float8E4M3> pages(stream.device(), {1, 1, 1, kCount});
  const Buffer<std::int32_t> slots(stream, {1}, std::vector{0});
  append_to_pages(stream, pages.view(), k.view(), slots.view());
  CHECK(std::ranges::equal(pages.download(stream), all, [](Float8E4M3 found, f16 given) {
    const auto value = static_cast<float>(given);
    return std::isnan(value) ? std::isnan(static_cast<float>(found))
                             : found.bits == Float8E4M3(value).bits;
  }));
}

DEVICE_TEST("append_to_pages: a slot past the pool writes nothing") {
  const TestTensor pages(stream, DType::f32, {2, 1, 1, 1});
  const Buffer<float> k(stream, {3, 1, 1}, std::vector{1.F, 2.F, 3.F});
  const Buffer<std::int32_t> slots(stream, {3}, std::vector{1, 2, 1 << 30});
  const auto append = [&] {
    append_to_pages(stream, pages.view(), k.view().untyped(), slots.view());
  };
  const bool on_host = stream.device() == Device::cpu();
  if (on_host) {
    check_error(invalid_argument, {"slots[1] is 2", "only 2 slots"}, append);
  } else {
    append();
  }
  CHECK(same_or_both_nan(pages.read(), {std::nan(""), on_host ? std::nan("") : 1}));
}

DEVICE_TEST("append_to_pages: bad arguments") {
  const TestTensor pages(stream, DType::f16, {2, 4, 1, 8});
  const TestTensor fp8(stream, DType::e4m3, {2, 4, 1, 8});
  const TestTensor k(stream, DType::f16, {1, 1, 8});
  const Buffer<std::int32_t> slots(stream, {1}, std::vector{0});
  const auto refuses = [&](ErrorCode code, std::string_view words, const TensorView<void>& pool,
                           const TestTensor& rows, const AppendOptions& options = {}) {
    check_error(code, {words},
                [&] { append_to_pages(stream, pool, rows.input(), slots.view(), options); });
  };
  refuses(invalid_argument, "only pages of e4m3 have a scale", pages.view(), k, {.k_scale = 2});
  refuses(invalid_argument, "v_scale is 2", fp8.view(), k, {.v_scale = 2});
  for (const double scale : {0.0, -1.0, 1e40, std::nan("")})
    refuses(invalid_argument, "must be positive", fp8.view(), k, {.k_scale = scale});
  refuses(invalid_type, "must be f32 like k, or e4m3", pages.view(),
          {stream, DType::f32, {1, 1, 8}});
  refuses(invalid_type, "k is e4m3", fp8.view(), {stream, DType::e4m3, {1, 1, 8}});
  refuses(invalid_argument, "k has shape [2, 1, 8]", pages.view(), {stream, DType::f16, {2, 1, 8}});
  const TensorView<void>& whole = pages.view();
  refuses(invalid_argument, "k_pages overlaps itself",
          {whole.device(), DType::f16, whole.data(), whole.shape(), {0, 8, 8, 1}}, k);
  refuses(unsupported_layout, "cannot be used in place",
          {whole.device(),
           DType::f16,
           static_cast<char*>(whole.data()) + 1,
           {1, 4, 1, 8},
           whole.strides()},
          k);
  check_error(invalid_type, {"v_pages is e4m3"}, [&] {
    append_to_pages(stream, pages.view(), fp8.view(), k.input(), k.input(), slots.view());
  });
  CHECK(same_or_both_nan(pages.read(), Values(pages.size(), std::nan(""))));
}
