# The command's readers of data sets and arrays, which are in no library.
set(command_readers
  ctrl_c files job_input line_reader npy row_reader terminal texts training_data)
file(REAL_PATH ${CMAKE_CURRENT_LIST_DIR}/../../cli command_folder)
list(TRANSFORM command_readers REPLACE ".+" "${command_folder}/\\0.cpp")
