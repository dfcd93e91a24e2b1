// A workload that opens must survive being written, and being recorded into.

#include <algorithm>

#include "core/dtype.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/workload.hpp"
#include "tests/fuzz/fuzzing.hpp"

namespace structjit::fuzzing {
namespace {

/// Takes the fixture's fields, with none of the engine behind it.
class Fields final : public Operation {
 public:
  [[nodiscard]] std::string_view name() const override { return "linear_recurrence"; }
  [[nodiscard]] std::span<const Field> fields() const override { return kFields; }
  [[nodiscard]] std::vector<Config> candidates(const Problem& /*bucket*/,
                                               const Target& /*target*/) const override {
    return {};
  }
  [[nodiscard]] std::unique_ptr<const Plan> plan(const Problem& /*bucket*/,
                                                 const Config& /*config*/,
                                                 const Target& /*target*/) const override {
    return {};
  }
  [[nodiscard]] double bytes_moved(const Problem& /*problem*/) const override { return 0; }
  [[nodiscard]] std::shared_ptr<const void> set_up(const Problem& /*problem*/,
                                                   Trial& /*trial*/) const override {
    return {};
  }

 private:
  static constexpr std::array<Field, 5> kFields{{{"dtype", Field::Kind::choice, kDTypeNames},
                                                 {"backward", Field::Kind::flag},
                                                 {"grad_c", Field::Kind::flag},
                                                 {"sequences", Field::Kind::count},
                                                 {"length", Field::Kind::count}}};
};

constexpr Fields kOperation{};
constexpr std::array<const Operation*, 1> kOperations{&kOperation};

std::vector<Problem> sorted(std::vector<Problem> problems) {
  std::ranges::sort(problems, {}, &Problem::values);
  return problems;
}

}  // namespace

void test_input(std::string_view input) {
  const Problem extra{&kOperation, {1, 1, 0, 3, 77}};
  const auto recorded = unless_refused([&] { return with_problem(input, extra); });
  auto problems = unless_refused([&] { return parse_workload(input, kOperations); });
  if (!problems) return;
  require(sorted(parse_workload(to_workload(*problems), kOperations)) == sorted(*problems));
  if (!recorded) return;
  problems->push_back(extra);
  require(parse_workload(*recorded, kOperations) == without_repeats(*problems));
  if (const auto counted = unless_refused([&] { return with_calls(input, {{extra}, {5}}); })) {
    const Workload workload = parse_with_calls(*counted, kOperations);
    require(workload.problems == without_repeats(*problems));
    const auto place = std::ranges::find(workload.problems, bucket_of(extra), bucket_of);
    require(workload.calls.at(place - workload.problems.begin()) >= 5);
  }
}

}  // namespace structjit::fuzzing

/// Takes the place of the registry, which would bring in every family.
std::vector<const structjit::Operation*> structjit::operations() { return {&fuzzing::kOperation}; }
