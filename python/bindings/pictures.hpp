#pragma once

#include <tenslet/models/image_processor.hpp>

#include "binding.hpp"

namespace tenslet::python {

/// Needs the GIL. Its bytes may be let go of without it.
models::OwnedPicture picture_of(nb::handle picture);

}  // namespace tenslet::python
