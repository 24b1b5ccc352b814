# Found by their files: Debian's libzmq has no CMake package, and msgpack's changes its name and demands Boost.
if(NOT TARGET adaptd::dependencies)
  find_package(Threads REQUIRED)
  find_library(ADAPTD_ZMQ_LIBRARY zmq)
  find_path(ADAPTD_ZMQ_INCLUDE_DIR zmq.h)
  find_path(ADAPTD_MSGPACK_INCLUDE_DIR msgpack.hpp)
  if(NOT (ADAPTD_ZMQ_LIBRARY AND ADAPTD_ZMQ_INCLUDE_DIR AND ADAPTD_MSGPACK_INCLUDE_DIR))
    message(FATAL_ERROR "adaptd needs libzmq and msgpack for C++: apt install libzmq3-dev libmsgpack-cxx-dev"
                        " (on Ubuntu 22.04, libmsgpack-dev)")
  endif()

  add_library(adaptd::dependencies INTERFACE IMPORTED)
  target_include_directories(adaptd::dependencies INTERFACE ${ADAPTD_ZMQ_INCLUDE_DIR} ${ADAPTD_MSGPACK_INCLUDE_DIR})
  target_link_libraries(adaptd::dependencies INTERFACE ${ADAPTD_ZMQ_LIBRARY} Threads::Threads)
endif()
