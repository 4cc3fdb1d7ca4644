#include "codecs/decoders.hpp"

namespace tenslet::media {

const Codecs tenslet_codecs_plugin{.bmp = decode_bmp,
                                   .gif = decode_gif,
                                   .netpbm = decode_netpbm,
                                   .tiff = decode_tiff,
                                   .webp = decode_webp,
                                   .open_audio = open_recording};

}  // namespace tenslet::media
