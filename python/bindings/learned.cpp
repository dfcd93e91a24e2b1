// Learned butterflies, in host memory.

#include <nanobind/stl/filesystem.h>

#include <structjit/learned_fft.hpp>

#include "python/bindings/borrowed_array.hpp"
#include "python/bindings/parts.hpp"
#include "python/bindings/without_gil.hpp"

namespace structjit::python {
namespace {

using Learned = LearnedButterfly;
using Entries = nb::ndarray<const c64, nb::c_contig, nb::device::cpu>;

template <auto kFit, class Options>
Learned fit_matrix(const Stream& stream, nb::handle matrix, const Options& options) {
  const BorrowedArray array(matrix);
  const WithoutGil released;
  return kFit(stream, array.view(), options);
}

void bind_result(nb::module_& module) {
  nb::class_<Learned>(module, "LearnedButterfly")
      .def("__init__",
           [](Learned* self, std::int64_t size, bool bit_reversal, const Entries& twiddle,
              double peak, double frobenius, int training_steps) {
             new (self) Learned{size,
                                bit_reversal,
                                {twiddle.data(), twiddle.data() + twiddle.size()},
                                {peak, frobenius},
                                training_steps};
           })
      .def_ro("size", &Learned::size)
      .def_ro("bit_reversal", &Learned::bit_reversal)
      .def_ro("training_steps", &Learned::training_steps)
      .def_prop_ro("peak", [](const Learned& self) { return self.residual.peak; })
      .def_prop_ro("frobenius", [](const Learned& self) { return self.residual.frobenius; })
      .def("twiddle_bytes",
           [](const Learned& self) {
             return nb::bytearray(self.twiddle.data(), self.twiddle.size() * sizeof(c64));
           })
      .def("save", save_butterfly, ReleasesGil())
      .def_static("load", load_butterfly, ReleasesGil());
}

}  // namespace

void bind_learned(nb::module_& module) {
  bind_result(module);
  nb::class_<TrainingOptions>(module, "TrainingOptions")
      .def(nb::init<int, int, double, std::uint64_t>());
  module.def(
      "learn_fft",
      [](const Stream& stream, std::int64_t n, bool inverse, const TrainingOptions& training) {
        return learn_fft(stream, n, {inverse, training});
      },
      ReleasesGil());
  module.def("learn_butterfly", [](const Stream& stream, nb::handle matrix, bool bit_reversal,
                                   const TrainingOptions& training) {
    return fit_matrix<detail::learn_butterfly>(stream, matrix,
                                               LearnButterflyOptions{bit_reversal, training});
  });
  module.def("factorize_butterfly", [](const Stream& stream, nb::handle matrix, bool bit_reversal) {
    return fit_matrix<detail::factorize_butterfly>(stream, matrix, FactorizeOptions{bit_reversal});
  });
}

}  // namespace structjit::python
