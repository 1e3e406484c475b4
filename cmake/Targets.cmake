# What every hand-written target is compiled with.
add_library(gpulane_options INTERFACE)
target_include_directories(gpulane_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(gpulane_options INTERFACE
  -Wall -Wextra -Wshadow -Wno-missing-field-initializers $<$<BOOL:${GPULANE_WERROR}>:-Werror>)
target_link_libraries(gpulane_options INTERFACE Threads::Threads)

function(gpulane_library name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "SOURCES;LINKS")
  add_library(${name} STATIC ${ARG_SOURCES})
  target_link_libraries(${name} PUBLIC gpulane_options ${ARG_LINKS})
endfunction()

function(gpulane_program name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "SOURCES;LINKS")
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE gpulane_options ${ARG_LINKS})
endfunction()

# A shared library that is loaded into users' programs. It exports only what `exports` lists, and
# carries its own C++ runtime, so that a program may bring any other. It has a thread, and so is
# never unloaded.
function(gpulane_guest_library name exports)
  cmake_parse_arguments(PARSE_ARGV 2 ARG "" "" "SOURCES;LINKS")
  add_library(${name} SHARED ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE gpulane_guest ${ARG_LINKS})
  target_link_options(${name} PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/${exports} LINKER:-z,nodelete,-z,defs,-z,now)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
    INSTALL_RPATH "" LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${exports})
endfunction()
