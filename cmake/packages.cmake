# The system packages that the build needs, looked for together so that one message names them all.

function(tenslet_require found description package)
  if(NOT ${found})
    message(FATAL_ERROR "Tenslet needs ${description}. On Debian or Ubuntu:\n"
      "  sudo apt install ${package}\n")
  endif()
endfunction()
