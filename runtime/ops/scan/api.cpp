#include "runtime/engine/call.hpp"
#include "runtime/ops/common/channelwise.hpp"
#include "runtime/ops/scan/associative/schema.hpp"
#include "runtime/ops/scan/call.hpp"

namespace structjit::ops::scan {
namespace {

using namespace parameters;

constexpr std::array kParameters{
    input("x").required_gradient().not_saved().gradient_may_be("grad_y"),
    input("c").of(Holds::data_or_wide).gradient(),
    input("initial")
        .of(Holds::data_or_wide)
        .optional()
        .loose_gradient()
        .gradient_may_be("grad_final_state"),
    indices("offsets").optional(),
    output("y").shaped_like("x").may_be("x c").gradient().saved_for("c"),
    output("final_state").of(Holds::data_or_wide).optional().may_be("initial").loose_gradient(),
    flag("reverse").by_default(false),
    kAxis,
    flag("log_coefficients").by_default(false)};

void run(const Call& call) {
  const Args<kParameters> args(call);
  Tensors tensors =
      !args.is_backward()
          ? Tensors{args["x"], args["c"], args["y"], args["initial"], args["final_state"]}
          : Tensors{args["grad_y"],       args["c"],
                    args["grad_x"],       args["grad_final_state"],
                    args["grad_initial"], args["grad_c"] ? args["y"] : Argument(),
                    args["initial"],      args["grad_c"]};
  tensors.offsets = args["offsets"];
  channelwise::check_offsets_shape(tensors.offsets);

  const Dims& shape = *tensors.input.shape;
  const int axis = check_axis(args.get<int>("axis"), tensors.input);
  check_broadcasts(tensors.c, shape, "the shape of the data");
  if (tensors.entering || tensors.leaving || tensors.initial || args["final_state"]) {
    Dims batch;
    if (tensors.offsets) batch.push_back(tensors.offsets.extent(0) - 1);
    for (int other = 0; other < shape.size(); ++other)
      if (other != axis) batch.push_back(shape[other]);
    const std::string_view meaning =
        tensors.offsets ? "the sequences, and then the shape of the data without the scanned axis"
                        : "the shape of the data without the scanned axis";
    check_broadcasts(tensors.entering, batch, meaning);
    check_broadcasts(tensors.initial, batch, meaning);
    check_shape(tensors.leaving, batch, meaning);
    check_shape(args["final_state"], batch, meaning);
  }
  if (!call.writes()) return;
  const auto [problem, arguments] = describe(
      tensors,
      {args.is_backward(), args.get<bool>("reverse"), args.get<bool>("log_coefficients"), axis});
  execute(call.stream(), kLinearRecurrence.erase(problem), &arguments);
}

constexpr Schema kSchema{"linear_recurrence", kAllNumbers, kParameters, run};

}  // namespace

extern constinit const Family kFamily{{&kLinearRecurrence, &associative::kScan},
                                      {&kSchema, &associative::kSchema}};

}  // namespace structjit::ops::scan
