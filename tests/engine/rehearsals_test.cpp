// What a thread remembers of its calls' rehearsals.

#include "runtime/engine/rehearsals.hpp"

#include <thread>

#include "runtime/engine/registry.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

struct Layout {
  std::int64_t rows = 3;
  std::int64_t row_stride = 64;
  int offset = 0;
  DType dtype = DType::f32;
  double scale = 1;
};

/// Binds a call, and gives it steps of its own that fill their scratch.
void issue(const Stream& stream, const Layout& layout, const Issue& also) {
  Buffer<double> memory(stream.device(), {8192});
  const TensorView<void> x(stream.device(), layout.dtype, memory.view().data() + layout.offset,
                           {layout.rows, 8}, {layout.row_stride, 1});
  const std::array<detail::Arg, 3> args{{{"x", x}, {"y", x}, {"scale", layout.scale}}};
  const detail::Arg all = detail::Arg::group(args);
  const Call call(function_named("hadamard_transform"), stream.device(), {&all.c, 1}, &stream);
  execute_rehearsed_once(call, [&](Launcher& launcher) {
    const std::int64_t bytes = 4096 * layout.rows;
    launcher.fill(launcher.scratch(bytes), 0, bytes);
    also(launcher);
  });
  stream.synchronize();
}

bool rehearses(const Stream& stream, const Layout& layout) {
  int rehearsals = 0;
  int runs = 0;
  issue(stream, layout,
        [&](Launcher& launcher) { ++(launcher.is_rehearsal() ? rehearsals : runs); });
  CHECK(runs == 1);
  return rehearsals > 0;
}

}  // namespace

DEVICE_TEST("rehearsals: a call is rehearsed again if anything but its addresses has changed") {
  const TemporaryFolder folder;
  const Stream own = stream.with_settings(folder.fresh_settings());
  for (const Layout& layout : {Layout{},
                               {.rows = 4},
                               {.row_stride = 65},
                               {.offset = 1},
                               {.dtype = DType::f64},
                               {.scale = 2}}) {
    CHECK(rehearses(own, layout));
    CHECK_FALSE(rehearses(own, layout));
  }
  CHECK_FALSE(rehearses(own, {.offset = 32}));

  const TemporaryFolder other;
  CHECK(rehearses(stream.with_settings(other.fresh_settings()), {}));
  std::thread([&] { CHECK(rehearses(own, {})); }).join();

  for (std::int64_t rows = 10; rows < 50; ++rows) CHECK(rehearses(own, {.rows = rows}));
  CHECK(rehearses(own, {}));
}

DEVICE_TEST("rehearsals: one that fails is not remembered") {
  const TemporaryFolder folder;
  const Stream own = stream.with_settings(folder.fresh_settings());
  for (int attempt = 0; attempt < 2; ++attempt) {
    check_error(ErrorCode::invalid_argument, {"in a rehearsal"}, [&] {
      issue(own, {}, [](Launcher& launcher) {
        if (launcher.is_rehearsal()) fail(ErrorCode::invalid_argument, "in a rehearsal");
      });
    });
  }
}
