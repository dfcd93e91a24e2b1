// A fallback must be right for calls that it was not made for.

#include "runtime/engine/bench.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/selection.hpp"
#include "runtime/engine/session.hpp"
#include "tests/scan/scenario.hpp"
#include "tests/support/problems.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

void check_scans(const Stream& stream) {
  for (const Dims& shape : {Dims{1}, Dims{5, 1}, Dims{3, 0}, Dims{700, 3}, Dims{2, 20001}}) {
    check_scenario(stream, {.shape = shape, .states = true});
  }
  for (const Dims& shape : {Dims{2, 3000, 4}, Dims{3, 5, 1028}, Dims{2, 70, 3}}) {
    check_scenario(stream, {.shape = shape, .axis = 1, .states = true});
  }
  for (const Placement placement : {Placement::offset, Placement::flipped, Placement::padded}) {
    check_scenario(stream, {.shape = {6, 10, 44}, .states = true, .placement = placement});
  }
  for (const Dims& c_shape : {Dims{}, Dims{44}, Dims{6, 10, 1}}) {
    check_scenario(stream, {.shape = {6, 10, 44}, .c_shape = c_shape, .states = true});
  }
  check_scenario(stream, {.shape = {3, 0}, .c_shape = Dims{}});
  check_scenario(stream, {.dtype = DType::bf16,
                          .shape = {2, 300, 40},
                          .axis = 1,
                          .wide = true,
                          .reverse = true,
                          .log = true,
                          .states = true,
                          .in_place = true});
}

}  // namespace

DEVICE_TEST("fallbacks: those of every operation take any counts") {
  const StreamState& state = StreamState::of(stream);
  const DeviceScope scope(*state.backend, state.native_queue);
  for (const Operation* operation : built_in_operations()) {
    for (const std::int64_t count : {1, 3, 130}) {
      const Problem problem = plain_problem(*operation, count);
      const std::vector<Problem> fallbacks = fallbacks_or_itself(problem);
      CHECK(fallbacks.back() == fallbacks_or_itself(plain_problem(*operation, 1 << 20)).back());
      Bench bench(stream, problem, CacheState::warm);
      for (const Problem& fallback : fallbacks) {
        INFO(to_json(problem), " by ", to_json(fallback));
        const Config first = operation->candidates(fallback, state.backend->target()).front();
        CHECK(bench.check(build(state, state.session(), fallback, first).value()) == "");
      }
    }
  }
}

DEVICE_TEST("fallbacks: the scan's for any counts") { check_scans(with_fallback(stream, 1)); }
DEVICE_TEST("fallbacks: the scan's for any alignment") { check_scans(with_fallback(stream, 2)); }
DEVICE_TEST("fallbacks: the scan's for any layout") { check_scans(with_fallback(stream, 3)); }
