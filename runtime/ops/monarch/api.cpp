#include <limits>

#include "runtime/engine/call.hpp"
#include "runtime/ops/common/row_sum.hpp"
#include "runtime/ops/common/rows.hpp"
#include "runtime/ops/monarch/weights.hpp"

namespace structjit::ops::monarch {
namespace {

using namespace parameters;

constexpr std::array kBlockdiag{input("x").gradient(), input("weight").gradient(),
                                input("bias").optional().gradient().not_saved(),
                                common::kEpilogueParameter, output("y").gradient()};
constexpr std::array kMonarch{input("x").gradient(),
                              input("w1").gradient(),
                              input("w2").gradient(),
                              input("bias").optional().gradient().not_saved(),
                              common::kEpilogueParameter,
                              output("y").gradient(),
                              output("middle").optional().saved_for("w2")};

/// The kernels number the rows of a padded tile with 32 bits.
constexpr std::int64_t kMostRows = std::numeric_limits<std::int32_t>::max() - (1 << 18);

/// `result` is y or its gradient.
BlockProblem check_product(const Argument& x, const Argument& first, const Argument& second,
                           const Argument& result) {
  BlockProblem problem = problem_of_weights(first, second);
  const int last = x.rank() - 1;
  if (last < 0 || (*x.shape)[last] != problem.in_features()) {
    fail(ErrorCode::invalid_argument, "x has shape ", *x.shape, ", but ", first.name, " has shape ",
         *first.shape, " and takes ", problem.in_features(), " features");
  }
  Dims shape = *x.shape;
  shape[last] = problem.out_features();
  check_shape(result, shape, "the rows of x by the features that the weights give");
  problem.rows = row_count(x);
  if (problem.rows > kMostRows) {
    fail(ErrorCode::invalid_argument, "x has ", problem.rows, " rows, but a call takes at most ",
         kMostRows, "; split the batch");
  }
  return problem;
}

kernels::Matrix matrix_of(const Argument& data) {
  const kernels::Rows rows = rows_of(data);
  return {rows.data, data ? row_count(data) : 0, rows.size, rows.row_stride, rows.stride};
}

/// For the Plans that keep the middle on chip, it is a product of its own.
void write_middle(Launcher& launcher, const BlockProblem& problem, const BlockCall& call,
                  const kernels::Matrix& middle) {
  const BlockProblem first{
      problem.dtype, false, problem.blocks, problem.outputs, problem.inputs, false, 1, 1,
      problem.rows};
  const BlockCall own{call.x, call.first, {}, middle, {}};
  launcher.run(kBlockdiagMultiply.erase(first), &own);
}

template <const auto& kParameters>
void multiply(const Call& given, WithGradient first, WithGradient second, const Argument& middle) {
  const Args<kParameters> args(given);
  const Argument& result = args.of_pass("y");
  BlockProblem problem = check_product(args["x"], first.tensor, second.tensor, result);
  problem.backward = args.is_backward();
  check_shape(args.of_pass("bias"), {problem.out_features()}, "the features of y");
  check_shape(middle, {problem.middle_features(), problem.rows},
              "the features that w1 gives by all the rows of x");
  const common::Epilogue epilogue(given, Args<kParameters>::slot("epilogue"), result);
  if (!given.writes()) return;

  BlockCall call{matrix_of(args["x"]), matrices_of(first.tensor), matrices_of(second.tensor),
                 matrix_of(result), problem.backward ? kernels::Matrix{} : matrix_of(args["bias"])};
  problem.epilogue = epilogue.code;
  call.epilogue = epilogue.arguments();
  const kernels::Matrix kept = matrix_of(middle).transposed();
  if (middle && problem.has_middle_in_memory()) call.middle = kept;
  if (args["grad_x"].has_elements()) call.grad_x = matrix_of(args["grad_x"]);
  if (first.gradient) call.grad_first = matrices_of(first.gradient);
  if (second.gradient) call.grad_second = matrices_of(second.gradient);
  const bool multiplies = !problem.backward || call.grad_x || first.gradient.has_elements() ||
                          second.gradient.has_elements();
  execute(given.stream(), [&](Launcher& launcher) {
    if (multiplies) launcher.run(kBlockdiagMultiply.erase(problem), &call);
    if (middle && !call.middle && !problem.backward) write_middle(launcher, problem, call, kept);
    common::sum_rows(launcher, result, args["grad_bias"]);
  });
}

void run_blockdiag(const Call& call) {
  const Args<kBlockdiag> args(call);
  multiply<kBlockdiag>(call, args.with_gradient("weight"), {}, {});
}

void run_monarch(const Call& call) {
  const Args<kMonarch> args(call);
  multiply<kMonarch>(call, args.with_gradient("w1"), args.with_gradient("w2"), args["middle"]);
}

constexpr Schema kBlockdiagSchema{"blockdiag_multiply", kAllNumbers, kBlockdiag, run_blockdiag};
constexpr Schema kMonarchSchema{"blockdiag_butterfly_multiply", kAllNumbers, kMonarch, run_monarch};

}  // namespace

extern constinit const Family kFamily{{&kBlockdiagMultiply}, {&kBlockdiagSchema, &kMonarchSchema}};

}  // namespace structjit::ops::monarch
