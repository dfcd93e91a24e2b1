#include <structjit/structjit.h>

#include <cmath>
#include <cstdlib>
#include <thread>

#include "tests/support/process.hpp"
#include "tests/support/test_tensor.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

template <class Handle>
using Owned = std::unique_ptr<Handle, void (*)(Handle*)>;

void succeeds(sj_status status) {
  REQUIRE_MESSAGE(status == SJ_OK, std::string(sj_error_message()));
}

void fails(sj_status status, sj_status expected, std::string_view words) {
  const std::string message = sj_error_message();
  CHECK_MESSAGE((status == expected && message.find(words) != std::string::npos), message);
}

/// What `make(arguments..., &handle)` gives.
template <class Handle, class Make, class... Arguments>
Owned<Handle> made(void (*destroy)(Handle*), Make make, Arguments... arguments) {
  Handle* handle = nullptr;
  succeeds(make(arguments..., &handle));
  return {handle, destroy};
}

Owned<sj_stream> borrowed(const Stream& stream) {
  return made(sj_stream_destroy, sj_stream_borrow, detail::c_device(stream.device()),
              stream.native_handle());
}

template <class View>
sj_arg tensor(const char* name, const View& view) {
  return detail::Arg(name, view).c;
}

sj_status call(const Owned<sj_stream>& stream, const char* operation,
               const std::vector<sj_arg>& args) {
  return sj_call(stream.get(), operation, args.data(), args.size());
}

/// Needs scratch, for the filter's spectrum.
sj_status convolve(const Stream& stream, const Owned<sj_stream>& own) {
  TestTensor u(stream, DType::f32, {512, 2048});
  TestTensor k(stream, DType::f32, {1});
  const TestTensor y(stream, DType::f32, {512, 2048});
  u.write(Values(u.size(), 2));
  k.write({3});
  const sj_status status =
      call(own, "fftconv", {tensor("u", u.input()), tensor("k", k.input()), tensor("y", y.view())});
  if (status == SJ_OK) CHECK(error_of(y.read(), Values(y.size(), 6)) <= 1e-5);
  return status;
}

}  // namespace

TEST_CASE("c api: the example in C99") {
  if (!stream_or_skip(best_device().kind)) return;
  expect(program("structjit_smooth", "", ""), 0,
         {"y: 1 1.5 1.75 1.875 1.9375 1.96875", "grad_x: 1.96875 1.9375 1.875 1.75 1.5 1"});
}

DEVICE_TEST("c api: a sparse product, its options by name, and its values' gradient") {
  const auto own = borrowed(stream);
  // [[0, 2, 0], [-3, 0, 0]]
  const std::array rows{0, 1};
  const std::array columns{1, 0};
  const auto pattern = made(sj_pattern_destroy, sj_pattern_create, own.get(), 2, 3, 1, rows.data(),
                            columns.data(), 2);
  TestTensor values(stream, DType::f32, {2, 1, 1});
  TestTensor b(stream, DType::f32, {3});
  const TestTensor c(stream, DType::f32, {2});
  values.write({2, -3});
  b.write({5, 7, 11});
  const sj_arg a = sj_pattern_arg(pattern.get());
  succeeds(call(own, "spmm",
                {sj_text_arg("activation", "relu"), tensor("c", c.view()), a,
                 tensor("values", values.input()), tensor("b", b.input())}));
  CHECK(c.read() == Values{14, 0});
  succeeds(call(
      own, "sampled_product",
      {a, tensor("left", c.input()), tensor("right", b.input()), tensor("values", values.view())}));
  CHECK(values.read() == Values{98, 0});
  fails(call(own, "spmm", {sj_pattern_arg(nullptr)}), SJ_INVALID_ARGUMENT, "the pattern is null");
}

DEVICE_TEST("c api: a transform's axes and sizes are lists of integers") {
  const auto own = borrowed(stream);
  TestTensor x(stream, DType::c64, {2, 3});
  const TestTensor y(stream, DType::c64, {2, 2});
  x.write({1, 2, 9, 3, 5, 9});
  const std::array<std::int64_t, 2> axes{1, 0};
  const std::array<std::int64_t, 2> sizes{2, -1};
  succeeds(call(own, "fftn",
                {tensor("x", x.input()), tensor("y", y.view()),
                 sj_integers_arg("axes", axes.data(), axes.size()),
                 sj_integers_arg("sizes", sizes.data(), sizes.size())}));
  CHECK(y.read() == Values{11, -3, -5, 1});
}

DEVICE_TEST("c api: every kind of mask") {
  // With equal scores, a query gets the mean of the values that it sees: here of their blocks.
  const auto own = borrowed(stream);
  const Dims shape{1, 1, 64, 8};
  TestTensor zeros(stream, DType::f32, shape);
  TestTensor v(stream, DType::f32, shape);
  const TestTensor out(stream, DType::f32, shape);
  zeros.write(Values(512));
  Values blocks(512);
  for (std::size_t i = 0; i < blocks.size(); ++i) blocks[i] = std::exp2(i >> 7);
  v.write(blocks);
  const auto last_query_gets = [&](double mean, auto make, auto... arguments) {
    const auto mask = made(sj_mask_destroy, make, own.get(), arguments..., 16);
    succeeds(call(own, "attention",
                  {tensor("q", zeros.input()), tensor("k", zeros.input()), tensor("v", v.input()),
                   tensor("out", out.view()), sj_mask_arg(mask.get())}));
    CHECK(out.read().back().real() == doctest::Approx(mean));
  };
  last_query_gets(6, sj_mask_local, 64, 16);
  last_query_gets(14.0 / 3, sj_mask_causal_local, 64, 32);
  last_query_gets(4.5, sj_mask_local_global, 64, 0, 16);
  last_query_gets(13.0 / 3, sj_mask_strided, 64, 2);
  last_query_gets(8, sj_mask_random, 64, 1.0, 5);

  std::array<bool, 16> keep{};
  keep[13] = true;
  const TensorView flags(Device::cpu(), keep.data(), {4, 4});
  const sj_tensor kept = tensor("", flags).tensor;
  last_query_gets(2, sj_mask_from_blocks, &kept);
  Buffer<std::int32_t> counts(stream, {1, 1, 4}, std::vector{0, 0, 0, 1});
  Buffer<std::int32_t> indices(stream, {1, 1, 4, 1}, std::vector{0, 0, 0, 2});
  const std::array views{counts.view(), indices.view()};
  const std::array lists{tensor("", views[0]).tensor, tensor("", views[1]).tensor};
  last_query_gets(4, sj_mask_from_lists, lists.data(), &lists[1], nullptr, nullptr, 4);
  const std::array parts{sj_text_arg("code", "return j < 4 || j == i - back;"),
                         sj_integer_arg("back", 20)};
  const auto of_function =
      made(sj_mask_destroy, sj_mask_from_function, own.get(), parts.data(), 2, 1, 1, 64, 64, 16);
  // The fifth key that it sees has the value 4, and now the weight of the other four together.
  const sj_arg code = sj_text_arg("code", "return j < 4 ? score : score + log(Real(4));");
  succeeds(call(own, "attention",
                {tensor("q", zeros.input()), tensor("k", zeros.input()), tensor("v", v.input()),
                 tensor("out", out.view()), sj_mask_arg(of_function.get()),
                 sj_list_arg("score_mod", &code, 1)}));
  CHECK(out.read().back().real() == doctest::Approx(2.5));
  sj_mask* mask = nullptr;
  fails(sj_mask_from_blocks(own.get(), lists.data(), 16, &mask), SJ_INVALID_TYPE, "keep is int32");
  fails(sj_mask_local(own.get(), 64, 16, 24, &mask), SJ_INVALID_ARGUMENT, "block size is 24");
  CHECK(mask == nullptr);
}

DEVICE_TEST("c api: no argument is passed over") {
  const auto own = borrowed(stream);
  const TestTensor x(stream, DType::f32, {8});
  const TestTensor y(stream, DType::f32, {8});
  const TestTensor wide(stream, DType::f64, {8});
  const TestTensor spectrum(stream, DType::c64, {8});
  const auto refuses = [&](const char* operation, const std::vector<sj_arg>& args,
                           std::string_view words) {
    fails(call(own, operation, args), SJ_INVALID_ARGUMENT, words);
  };
  refuses("fftconv_prepared",
          {tensor("u", x.input()), tensor("spectrum", spectrum.input()), tensor("y", y.view()),
           sj_integer_arg("length", 5)},
          "the spectrum is for a length of 5");
  refuses("welch",
          {tensor("x", x.input()), tensor("window", x.input()), tensor("power", y.view()),
           sj_text_arg("named_window", "hann")},
          "window and named_window");
  refuses("dct_backward", {tensor("grad_y", x.input())}, "needs grad_x");
  refuses("linear_recurrence_backward",
          {tensor("c", x.input()), tensor("grad_y", x.input()), tensor("grad_x", y.view()),
           tensor("final_state", x.input())},
          "final_state has shape [8]");
  fails(call(own, "fftconv_backward",
             {tensor("u", x.input()), tensor("k", wide.input()), tensor("grad_y", x.input())}),
        SJ_INVALID_TYPE, "k is f64");
}

DEVICE_TEST("c api: settings, preparing and warming up") {
  const TemporaryFolder folder;
  const std::string cache = folder.path() / "cache";
  const std::string workload = folder.path() / "workload.json";
  const auto with = [&](const std::vector<sj_arg>& changes) {
    return made(sj_stream_destroy, sj_stream_with_settings, borrowed(stream).get(), changes.data(),
                changes.size());
  };
  const auto without_jit =
      with({sj_text_arg("cache_dir", cache.c_str()), sj_integer_arg("jit", 0)});
  const auto recording = with({sj_text_arg("cache_dir", cache.c_str()), sj_text_arg("tune", "off"),
                               sj_text_arg("record_file", workload.c_str())});
  TestTensor x(stream, DType::f32, {2});
  x.write({1, 2});
  const std::vector args{tensor("x", x.input()), tensor("y", x.view())};
  fails(call(without_jit, "hadamard_transform", args), SJ_CACHE_MISS, "hadamard_transform");
  const sj_arg threads = sj_integer_arg("num_threads", 1);
  const auto derived =
      made(sj_stream_destroy, sj_stream_with_settings, without_jit.get(), &threads, 1);
  fails(call(derived, "hadamard_transform", args), SJ_CACHE_MISS, "hadamard_transform");

  std::uint64_t compiles = 0;
  succeeds(sj_prepare(recording.get(), "hadamard_transform", args.data(), args.size()));
  succeeds(sj_stat("compiles", &compiles));
  CHECK((compiles > 0 && compiles == stats().compiles));
  CHECK(x.read() == Values{1, 2});

  std::size_t ready = 0;
  succeeds(sj_warm_up(without_jit.get(), workload.c_str(), &ready));
  CHECK(ready == 1);
  succeeds(call(without_jit, "hadamard_transform", args));
  succeeds(sj_stream_synchronize(without_jit.get()));
  CHECK(x.read() == Values{3, -1});
  fails(sj_warm_up(without_jit.get(), nullptr, nullptr), SJ_CACHE_MISS, "names no bundle");
}

TEST_CASE("c api: the process's settings change together or not at all") {
  const Settings before = settings();
  const std::array changes{sj_integer_arg("num_threads", 3), sj_text_arg("bundles", "a:b"),
                           sj_text_arg("tune", "fast")};
  fails(sj_configure(changes.data(), 3), SJ_INVALID_ARGUMENT, "one of off, quick, full");
  CHECK(settings() == before);
  succeeds(sj_configure(changes.data(), 2));
  CHECK((settings().num_threads == 3 && settings().bundles == std::vector<std::string>{"a", "b"}));
  sj_arg value{};
  succeeds(sj_setting("bundles", &value));
  CHECK(std::string(static_cast<const char*>(value.pointer)) == "a:b");
  succeeds(sj_setting("num_threads", &value));
  CHECK((value.kind == SJ_INTEGER && value.integer == 3));
  fails(sj_setting("jti", &value), SJ_INVALID_ARGUMENT, "cache_max_bytes, jit");
  for (const sj_arg& bad : {sj_integer_arg("jit", 2), sj_integer_arg("num_threads", -1)})
    fails(sj_configure(&bad, 1), SJ_INVALID_ARGUMENT, "must be from 0 to");
  const std::array twice{changes[0], changes[0]};
  fails(sj_configure(twice.data(), 2), SJ_INVALID_ARGUMENT, "num_threads is given twice");
  set_settings(before);
}

TEST_CASE("c api: the caller's allocator, thread pool and log") {
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  int held = 0;
  int taken = 0;
  std::array counters{&held, &taken};
  const sj_allocate_fn allocate = [](void* context, std::size_t bytes) {
    for (int* counter : *static_cast<decltype(counters)*>(context)) ++*counter;
    return std::malloc(bytes);
  };
  const sj_deallocate_fn deallocate = [](void* context, void* data, std::size_t /*bytes*/) {
    --*static_cast<decltype(counters)*>(context)->front();
    std::free(data);
  };
  const auto own = borrowed(*stream);
  succeeds(convolve(*stream, made(sj_stream_destroy, sj_stream_with_allocator, own.get(), allocate,
                                  deallocate, &counters)));
  CHECK((taken > 0 && held == 0));
  const sj_allocate_fn nothing = [](void* /*context*/, std::size_t /*bytes*/) -> void* {
    return nullptr;
  };
  fails(convolve(*stream, made(sj_stream_destroy, sj_stream_with_allocator, own.get(), nothing,
                               deallocate, nullptr)),
        SJ_OUT_OF_MEMORY, "scratch");

  int loops = 0;
  const sj_parallel_for_fn backwards = [](void* context, std::int64_t count,
                                          void (*body)(void*, std::int64_t, std::int64_t),
                                          void* work) {
    ++*static_cast<int*>(context);
    for (std::int64_t end = count; end > 0; --end) body(work, end - 1, end);
  };
  succeeds(convolve(
      *stream, made(sj_stream_destroy, sj_stream_with_parallel_for, own.get(), backwards, &loops)));
  CHECK(loops > 0);

  std::string log;
  succeeds(sj_set_log_level(SJ_LOG_DEBUG));
  succeeds(sj_set_log_callback(
      [](void* context, std::int32_t /*level*/, const char* message) {
        *static_cast<std::string*>(context) += message;
      },
      &log));
  const std::array changes{sj_text_arg("cache_dir", ""), sj_text_arg("tune", "off")};
  succeeds(convolve(
      *stream, made(sj_stream_destroy, sj_stream_with_settings, own.get(), changes.data(), 2)));
  succeeds(sj_set_log_callback(nullptr, nullptr));
  succeeds(sj_set_log_level(SJ_LOG_WARNING));
  CHECK(log.find("fftconv") != std::string::npos);
}

TEST_CASE("c api: null and absurd arguments are errors, and each thread has its own message") {
  sj_stream* made_stream = nullptr;
  sj_buffer* buffer = nullptr;
  const sj_device cpu{SJ_CPU, 0};
  const std::int64_t extent = -1;
  fails(sj_call(nullptr, "fft", nullptr, 0), SJ_INVALID_ARGUMENT, "stream is null");
  fails(sj_stream_create({7, 0}, &made_stream), SJ_INVALID_ARGUMENT, "kind is 7");
  fails(sj_stream_create(cpu, nullptr), SJ_INVALID_ARGUMENT, "null");
  fails(sj_buffer_create(cpu, SJ_F32, 9, &extent, &buffer), SJ_INVALID_ARGUMENT, "9 axes");
  fails(sj_buffer_create(cpu, SJ_F32, 1, nullptr, &buffer), SJ_INVALID_ARGUMENT, "null shape");
  fails(sj_set_log_level(9), SJ_INVALID_ARGUMENT, "level is 9");
  std::thread([] {
    CHECK(std::string(sj_error_message()).empty());
    fails(sj_stat("compile", nullptr), SJ_INVALID_ARGUMENT, "compiles");
  }).join();
  CHECK(std::string(sj_error_message()).starts_with("level is 9"));
  CHECK((made_stream == nullptr && buffer == nullptr));
  CHECK(sj_operation_parameter("nothing", 0) == nullptr);
  CHECK(sj_version() == version());

  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  const auto own = borrowed(*stream);
  fails(sj_call(own.get(), nullptr, nullptr, 0), SJ_INVALID_ARGUMENT, "operation is null");
  fails(sj_call(own.get(), "fft", nullptr, 2), SJ_INVALID_ARGUMENT, "args is null");
  sj_arg loop{nullptr, SJ_GROUP, 1, 0, &loop, {}};
  fails(sj_call(own.get(), "fft", &loop, 1), SJ_INVALID_ARGUMENT, "nests too deeply");
  fails(call(own, "fft", {sj_tensor_arg("x", {&loop, cpu, 99, 0, nullptr, nullptr})}),
        SJ_INVALID_TYPE, "unknown element type");
  fails(sj_buffer_create(cpu, SJ_F32, 1, &extent, &buffer), SJ_INVALID_ARGUMENT, "negative");
}

TEST_CASE("c api: a typed call throws what its allocator threw") {
  struct Throwing final : Allocator {
    void* allocate(std::size_t /*bytes*/, const Stream& /*stream*/) override {
      throw std::length_error("mine");
    }
    void deallocate(void* /*data*/, std::size_t /*bytes*/,
                    const Stream& /*stream*/) noexcept override {}
  };
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  Buffer<float> data(stream->device(), {8});
  const Buffer<float> taps(stream->device(), {2});
  CHECK_THROWS_AS(fftconv(stream->with_allocator(std::make_shared<Throwing>()), data.view(),
                          taps.view(), data.view()),
                  std::length_error);
}

TEST_CASE("c api: the projection onto Monarch matrices") {
  // With one block on each side, any matrix of rank 1 is a Monarch matrix.
  std::array<double, 4> matrix{1, 2, 3, 6};
  std::array<double, 2> w1{};
  std::array<double, 2> w2{};
  const std::array views{TensorView(Device::cpu(), matrix.data(), {2, 2}),
                         TensorView(Device::cpu(), w1.data(), {1, 1, 2}),
                         TensorView(Device::cpu(), w2.data(), {1, 2, 1})};
  const std::array given{tensor("", views[0]).tensor, tensor("", views[1]).tensor,
                         tensor("", views[2]).tensor};
  double residual = 1;
  succeeds(sj_project_to_monarch(given.data(), &given[1], &given[2], &residual));
  CHECK(residual < 1e-12);
  CHECK(w2[1] * w1[1] == doctest::Approx(6));
}
