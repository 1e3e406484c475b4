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
