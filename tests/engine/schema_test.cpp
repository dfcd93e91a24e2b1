// What every operation gets from its schema.

#include "runtime/engine/call.hpp"
#include "runtime/engine/compilation.hpp"
#include "runtime/engine/stream_state.hpp"
#include "tests/support/test_tensor.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;
using detail::Arg;
using enum ErrorCode;

namespace {

/// The values, at a byte offset that no element may have, between margins of 0xAB.
class Misaligned {
 public:
  Misaligned(const Stream& stream, DType dtype, const Dims& shape, int offset, const Values& values)
      : stream_(stream),
        offset_(offset),
        bytes_(values.size() * size_of(dtype) + 2 * offset, 0xAB),
        memory_(stream.device(), {std::ssize(bytes_)}),
        view(stream.device(), dtype, reinterpret_cast<char*>(memory_.data()) + offset, shape,
             contiguous_strides(shape)) {
    std::vector<c128> aligned(values.size());
    for (std::int64_t i = 0; i < std::ssize(values); ++i)
      write_element(dtype, aligned.data(), i, values[i]);
    std::copy_n(reinterpret_cast<const unsigned char*>(aligned.data()), bytes_.size() - 2 * offset,
                bytes_.begin() + offset);
    detail::upload(stream, bytes_.data(), bytes_.size(), memory_.view().untyped());
  }

  Values read() {
    detail::download(stream_, memory_.view().untyped(), bytes_.data(), bytes_.size());
    CHECK((bytes_[offset_ - 1] == 0xAB && bytes_[bytes_.size() - offset_] == 0xAB));
    std::vector<c128> aligned(element_count(view.shape()));
    std::copy(bytes_.begin() + offset_, bytes_.end() - offset_,
              reinterpret_cast<unsigned char*>(aligned.data()));
    Values values;
    for (std::int64_t i = 0; i < std::ssize(aligned); ++i)
      values.push_back(read_element(view.dtype(), aligned.data(), i));
    return values;
  }

 private:
  Stream stream_;
  int offset_;
  std::vector<unsigned char> bytes_;
  Buffer<bool> memory_;

 public:
  TensorView<void> view;
};

Dims random_shape(std::mt19937_64& random) {
  Dims shape;
  for (std::size_t axis = random() % 5; axis > 0; --axis)
    shape.push_back(std::array{0, 1, 1, 2, 3, 8}.at(random() % 6));
  return shape;
}

constexpr std::size_t kBytes = 1 << 15;

/// The required ones and some others, of the right kinds and types. Most tensors share one shape.
std::vector<sj_arg> random_args(const Function& function, const std::array<Dims, 3>& shapes,
                                const Buffer<bool>& memory, std::mt19937_64& random) {
  static constexpr std::array<std::int64_t, 6> kNumbers{1, 1, 1, 1, 16, 0};
  const DType data = function.schema.types.has(DType::f32) ? DType::f32 : DType::c64;
  const std::array types{data,       data,       real_of(data),  DType::c64,
                         DType::f32, DType::i32, DType::boolean, data};
  std::vector<sj_arg> args;
  for (const Function::Slot& slot : function.slots) {
    const Parameter& own = slot.parameter;
    if (slot.name.empty() || (!own.is_required && random() % 3 != 0)) continue;
    const char* name = slot.name.c_str();
    const Dims& shape = shapes.at(random() % 4 == 0 ? 1 + random() % 2 : 0);
    const sj_tensor tensor{memory.data() + args.size() * kBytes,
                           detail::c_device(memory.device()),
                           static_cast<int>(types.at(static_cast<std::size_t>(own.holds))),
                           shape.size(),
                           shape.begin(),
                           nullptr};
    const auto number = static_cast<std::int64_t>(random() % 4) - 1;
    args.push_back(own.type == Parameter::Type::tensor     ? sj_tensor_arg(name, tensor)
                   : own.type == Parameter::Type::integers ? Arg(name, kNumbers).c
                                                           : sj_integer_arg(name, number));
  }
  return args;
}

/// Each row of 4 in the order 0, 2, 1, 3.
Values bit_reversed(Values values) {
  for (std::size_t i = 0; i < values.size(); i += 4) std::swap(values[i + 1], values[i + 2]);
  return values;
}

}  // namespace

DEVICE_TEST("schemas: an argument that is unknown, repeated, missing or of the wrong kind") {
  const TestTensor x(stream, DType::f32, {2, 8});
  const TestTensor y(stream, DType::f32, {2, 8});
  const auto refuses = [&](ErrorCode code, std::string_view message, const Arg& more) {
    check_error(code, {message},
                [&] { detail::call(stream, "dct", {{"x", x.input()}, {"y", y.view()}, more}); });
  };
  const auto text = [](const char* name, const char* value) {
    Arg arg;
    arg.c = sj_text_arg(name, value);
    return arg;
  };
  refuses(invalid_argument, R"(dct has no argument "nrm"; it takes x, y, axis, n, norm)",
          {"nrm", 1});
  refuses(invalid_argument, R"(no argument "grad_x")", {"grad_x", y.view()});
  refuses(invalid_argument, "x is given twice", {"x", x.input()});
  refuses(invalid_argument, "has no name", {nullptr, 1});
  refuses(invalid_argument, "type is 5, but must be from 1 to 4", {"type", 5});
  refuses(invalid_argument, "orthogonalize is 2", {"orthogonalize", 2});
  refuses(invalid_argument, "axis is 4294967296", {"axis", std::int64_t{1} << 32});
  refuses(invalid_argument, "norm is 3", {"norm", 3});
  refuses(invalid_argument, "norm is 'unit', but must be one of 'backward'", text("norm", "unit"));
  refuses(invalid_type, "n must be an integer", {"n", 8.0});
  refuses(invalid_type, "n must be an integer", {"n", x.input()});
  refuses(invalid_type, "norm must be a choice's name", text("norm", nullptr));
  check_error(invalid_argument, {"dct needs y"},
              [&] { detail::call(stream, "dct", {{"x", x.input()}}); });
  check_error(invalid_type, {"x must be a tensor"},
              [&] { detail::call(stream, "dct", {{"x", 1}}); });
  check_error(invalid_argument, {R"(no operation "atention")", "attention_backward"},
              [&] { detail::call(stream, "atention", Arg()); });
  CHECK(std::ranges::all_of(y.read(), [](Exact value) { return std::isnan(value.real()); }));
}

// No operation may crash, whichever of its arguments are left out and whatever their shapes.
DEVICE_TEST("schemas: random arguments are served or refused") {
  std::mt19937_64 random(7);
  Buffer<bool> memory(stream.device(), {kMostSlots * kBytes});
  int refused = 0;
  for (const Function* function : functions()) {
    for (int round = 0; round < 300; ++round) {
      const std::array shapes{random_shape(random), random_shape(random), random_shape(random)};
      const std::vector<sj_arg> args = random_args(*function, shapes, memory, random);
      // With no compiler, a call that passes its checks stops at its first kernel.
      Settings bare;
      bare.jit = false;
      const Stream own = stream.with_settings(bare);
      const sj_status status = sj_prepare(reinterpret_cast<const sj_stream*>(&own),
                                          function->name.c_str(), args.data(), args.size());
      INFO(function->name, ": ", std::string(sj_error_message()));
      REQUIRE((status <= SJ_INVALID_TYPE || status == SJ_CACHE_MISS));
      refused += status == SJ_INVALID_ARGUMENT ? 1 : 0;
    }
  }
  CHECK(refused > 1000);
}

DEVICE_TEST("schemas: strides that no kernel takes go through dense copies") {
  std::mt19937_64 random(1);
  for (const DType dtype : {DType::f16, DType::f32, DType::f64, DType::c128}) {
    for (const Placement placement :
         {Placement::transposed, Placement::flipped, Placement::padded}) {
      for (const Dims& shape :
           {Dims{2, 3, 4}, Dims{3, 1, 700, 5, 4}, Dims{2, 2, 2, 2, 2, 2, 3, 4}}) {
        TestTensor x(stream, dtype, shape, Placement::transposed);
        const TestTensor y(stream, dtype, shape, placement);
        const Values values = x.write(random_values(x.size(), random));
        detail::call(stream, "bit_reverse", {{"x", x.input()}, {"y", y.view()}});
        CHECK(y.read() == bit_reversed(values));
      }
    }
  }
}

DEVICE_TEST("schemas: misaligned tensors go through dense copies") {
  std::mt19937_64 random(2);
  const Dims shape{1500, 4};
  for (const DType dtype : {DType::bf16, DType::f32, DType::f64, DType::c128}) {
    for (const int offset : {1, 2, 4}) {
      const Values values = TestTensor(stream, dtype, shape).write(random_values(6000, random));
      const Misaligned x(stream, dtype, shape, offset, values);
      Misaligned y(stream, dtype, shape, offset, Values(6000, std::nan("")));
      detail::call(stream, "bit_reverse", {{"x", x.view}, {"y", y.view}});
      CHECK(y.read() == bit_reversed(values));
    }
  }
}

DEVICE_TEST("schemas: a copied output keeps what the call leaves alone") {
  // Of the three tokens, only the first is in a sequence.
  const Dims shape{3, 1, 8};
  const Misaligned data(stream, DType::f32, shape, 1, Values(24, 2));
  Misaligned out(stream, DType::f32, shape, 1, Values(24, 7));
  const Buffer<std::int32_t> offsets(stream, {2}, std::vector{0, 1});
  detail::call(stream, "attention",
               {{"q", data.view},
                {"k", data.view},
                {"v", data.view},
                {"out", out.view},
                {"query_offsets", offsets.view()},
                {"key_offsets", offsets.view()}});
  Values expected(24, 7);
  std::fill_n(expected.begin(), 8, 2);
  CHECK(error_of(out.read(), expected) <= 1e-6);
}

DEVICE_TEST("schemas: every bundle serves the dense copies") {
  const TemporaryFolder folder;
  Settings deployed = folder.fresh_settings();
  deployed.jit = false;
  deployed.bundles = {folder.path() / "bundle"};
  preseed("", deployed.bundles[0],
          {.targets = {named_targets_for(backend_of(stream.device()).target()).at(0).architecture},
           .problems = {R"({"op": "bit_reverse"})"}});
  std::mt19937_64 random(3);
  TestTensor x(stream, DType::f32, {2, 3, 4}, Placement::transposed);
  const TestTensor y(stream, DType::f32, {2, 3, 4});
  const Values values = x.write(random_values(x.size(), random));
  detail::call(stream.with_settings(deployed), "bit_reverse", {{"x", x.input()}, {"y", y.view()}});
  CHECK(y.read() == bit_reversed(values));
}
