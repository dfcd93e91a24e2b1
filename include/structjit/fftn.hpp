#pragma once

#include <optional>
#include <string_view>

#include <structjit/fft.hpp>

// The transforms of scipy.fft along several axes. Each is called as its relative in fft.hpp is:
//
//   rfft2(stream, x, y, {.norm = FftNorm::ortho});
//   rfft2_backward(stream, grad_y, grad_x, {.norm = FftNorm::ortho});
//
// A real transform has half a spectrum along the last of its axes.
namespace structjit {

struct FftnOptions {
  /// By default the last two for fft2 and its relatives. For the others it is as many of the last
  /// as there are sizes, or else all.
  std::optional<Dims> axes{};
  /// The `n` of each of those axes, or -1 for the length of `x` there.
  std::optional<Dims> sizes{};
  FftNorm norm = FftNorm::backward;
};

struct DctnOptions {
  int type = 2;  ///< 1 to 4.
  std::optional<Dims> axes{};
  std::optional<Dims> sizes{};
  FftNorm norm = FftNorm::backward;
  std::optional<bool> orthogonalize{};
};

namespace detail {

template <class Options>
struct SeveralAxes {
  const char* name;
  bool is_planar = false;

  template <class From, class To>
    requires(!std::is_const_v<To>)
  void operator()(const Stream& stream, const TensorView<From>& from, const TensorView<To>& to,
                  Options options = {}) const {
    if (is_planar && !options.axes) options.axes = Dims{-2, -1};
    const auto list = [](const char* option, const std::optional<Dims>& values) {
      return values ? Arg(option, std::span(values->begin(), values->end())) : Arg();
    };
    Arg type;
    Arg orthogonalize;
    if constexpr (std::same_as<Options, DctnOptions>) {
      type = {"type", options.type};
      orthogonalize = {"orthogonalize", options.orthogonalize};
    }
    const bool is_backward = std::string_view(name).ends_with("_backward");
    call(stream, name,
         {{is_backward ? "grad_y" : "x", from},
          {is_backward ? "grad_x" : "y", to},
          list("axes", options.axes),
          list("sizes", options.sizes),
          {"norm", options.norm},
          type,
          orthogonalize});
  }
};

}  // namespace detail

inline constexpr detail::SeveralAxes<FftnOptions> fftn{"fftn"};
inline constexpr detail::SeveralAxes<FftnOptions> fftn_backward{"fftn_backward"};
inline constexpr detail::SeveralAxes<FftnOptions> ifftn{"ifftn"};
inline constexpr detail::SeveralAxes<FftnOptions> ifftn_backward{"ifftn_backward"};
inline constexpr detail::SeveralAxes<FftnOptions> rfftn{"rfftn"};
inline constexpr detail::SeveralAxes<FftnOptions> rfftn_backward{"rfftn_backward"};
inline constexpr detail::SeveralAxes<FftnOptions> irfftn{"irfftn"};
inline constexpr detail::SeveralAxes<FftnOptions> irfftn_backward{"irfftn_backward"};

inline constexpr detail::SeveralAxes<FftnOptions> fft2{"fftn", true};
inline constexpr detail::SeveralAxes<FftnOptions> fft2_backward{"fftn_backward", true};
inline constexpr detail::SeveralAxes<FftnOptions> ifft2{"ifftn", true};
inline constexpr detail::SeveralAxes<FftnOptions> ifft2_backward{"ifftn_backward", true};
inline constexpr detail::SeveralAxes<FftnOptions> rfft2{"rfftn", true};
inline constexpr detail::SeveralAxes<FftnOptions> rfft2_backward{"rfftn_backward", true};
inline constexpr detail::SeveralAxes<FftnOptions> irfft2{"irfftn", true};
inline constexpr detail::SeveralAxes<FftnOptions> irfft2_backward{"irfftn_backward", true};

inline constexpr detail::SeveralAxes<DctnOptions> dctn{"dctn"};
inline constexpr detail::SeveralAxes<DctnOptions> dctn_backward{"dctn_backward"};
inline constexpr detail::SeveralAxes<DctnOptions> idctn{"idctn"};
inline constexpr detail::SeveralAxes<DctnOptions> idctn_backward{"idctn_backward"};
inline constexpr detail::SeveralAxes<DctnOptions> dstn{"dstn"};
inline constexpr detail::SeveralAxes<DctnOptions> dstn_backward{"dstn_backward"};
inline constexpr detail::SeveralAxes<DctnOptions> idstn{"idstn"};
inline constexpr detail::SeveralAxes<DctnOptions> idstn_backward{"idstn_backward"};

}  // namespace structjit
