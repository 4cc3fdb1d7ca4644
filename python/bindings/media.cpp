// The media library. tenslet/media.py loads it at its first use.
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/unique_ptr.h>

#include <tenslet/media.hpp>

#include "binding.hpp"

namespace tenslet::python {
namespace {

using media::AudioReader;
template <class Element>
using Array = nb::ndarray<nb::numpy, Element>;

/// The array takes over the elements' memory.
template <class Element>
Array<Element> array_of(std::vector<Element> elements, std::initializer_list<std::size_t> shape) {
  using Elements = std::vector<Element>;
  auto held = std::make_unique<Elements>(std::move(elements));
  const nb::capsule owner(held.get(),
                          [](void* old) noexcept { delete static_cast<Elements*>(old); });
  return Array<Element>(held.release()->data(), shape, owner);
}

template <class Function>
auto unlocked(const Function& function) {
  const Unlocked scope;
  return function();
}

Array<std::uint8_t> read_picture(const std::filesystem::path& path, std::int64_t max_pixels) {
  auto [rgb, width, height] = unlocked([&] { return media::read_picture(path, max_pixels); });
  return array_of(std::move(rgb),
                  {static_cast<std::size_t>(height), static_cast<std::size_t>(width), 3});
}

Array<std::uint8_t> to_8_bits(
    const nb::ndarray<const float, nb::ndim<2>, nb::c_contig, nb::device::cpu>& samples) {
  return array_of(media::to_8_bits({samples.data(), samples.size()}),
                  {samples.shape(0), samples.shape(1)});
}

Array<float> read(AudioReader& self) {
  const std::span<const float> piece = unlocked([&] { return self.read(); });
  return array_of(std::vector(piece.begin(), piece.end()), {piece.size()});
}

/// A file's name need not be UTF-8.
nb::str warning(const AudioReader& self) {
  return nb::steal<nb::str>(PyUnicode_DecodeFSDefault(self.warning().c_str()));
}

}  // namespace
}  // namespace tenslet::python

NB_MODULE(_media, module) {
  using namespace tenslet::python;
  // It translates the library's errors.
  nb::module_::import_("tenslet._core");
  module.attr("max_picture_pixels") = tenslet::media::max_picture_pixels;
  module.def("read_picture", &tenslet::python::read_picture, "path"_a, "max_pixels"_a);
  module.def("to_8_bits", &to_8_bits, "samples"_a);
  nb::class_<AudioReader>(module, "AudioReader")
      .def("read", &tenslet::python::read)
      .def_prop_ro("warning", &warning);
  module.def("open_audio", &tenslet::media::open_audio, "path"_a, "rate"_a,
             nb::call_guard<Unlocked>());
}
