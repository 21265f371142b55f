# Writes OUTPUT, the source that defines the texts of embedded.h from the headers under ROOT.
cmake_minimum_required(VERSION 3.22)

# Appends `header` to `body`, after the project's headers that it includes, unless it is in `seen`.
# Its guard is dropped, and its system includes go to `includes`.
function(inline_header header)
  if(header IN_LIST seen)
    return()
  endif()
  list(APPEND seen ${header})
  file(READ ${ROOT}/${header} text)

  string(REGEX MATCHALL "#include [<\"][^\n]*" directives "${text}")
  foreach(directive IN LISTS directives)
    if(directive MATCHES "\"(.*)\"")
      inline_header(${CMAKE_MATCH_1})
    else()
      list(APPEND includes "${directive}")
    endif()
  endforeach()
  string(REGEX REPLACE "#include [<\"][^\n]*\n" "" text "${text}")
  string(REGEX REPLACE "#(ifndef|define|endif  //) [A-Z_]+_H_\n" "" text "${text}")
  string(REGEX REPLACE "\n\n+" "\n\n" text "${text}")

  set(body "${body}${text}" PARENT_SCOPE)
  set(includes "${includes}" PARENT_SCOPE)
  set(seen "${seen}" PARENT_SCOPE)
endfunction()

# Defines the constant `name` as `header`, for files that already hold the headers named after it.
function(embed name header)
  set(seen "${ARGN}")
  set(body "")
  set(includes "")
  inline_header(${header})
  list(REMOVE_DUPLICATES includes)
  list(SORT includes)
  set(standard ${includes})
  list(FILTER standard EXCLUDE REGEX "\\.h>")
  list(FILTER includes INCLUDE REGEX "\\.h>")
  list(JOIN standard "\n" standard)
  list(JOIN includes "\n" includes)
  file(APPEND ${OUTPUT}.new
    "const char ${name}[] = R\"embedded(${includes}\n\n${standard}\n\n${body})embedded\";\n")
endfunction()

file(WRITE ${OUTPUT}.new "#include \"emitter/embedded.h\"\n\nnamespace lora::emitter {\n")
embed(kCoreText emitter/runtime/core.h)
embed(kHopperText emitter/runtime/hopper.h)
embed(kArgumentsText emitter/runtime/torch_arguments.h)
embed(kDispatchText emitter/runtime/torch_dispatch.h emitter/runtime/core.h ir/order.h)
file(APPEND ${OUTPUT}.new "}  // namespace lora::emitter\n")
file(RENAME ${OUTPUT}.new ${OUTPUT})
