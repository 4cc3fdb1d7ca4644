#include "codecs.hpp"
#include "plugin.hpp"

namespace tenslet::media {

const Codecs& codecs(const std::string& purpose) {
  static const auto& loaded =
      load_plugin<Codecs>(reinterpret_cast<const void*>(&codecs), "libtenslet_codecs.so",
                          "tenslet_codecs_plugin", purpose);
  return loaded;
}

}  // namespace tenslet::media
