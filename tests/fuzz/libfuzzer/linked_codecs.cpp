#include "codecs/decoders.hpp"

namespace tenslet::media {

const Codecs& codecs(const std::string& /*purpose*/) { return tenslet_codecs_plugin; }

}  // namespace tenslet::media
