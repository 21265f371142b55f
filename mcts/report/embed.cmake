# Writes OUTPUT, the source that defines the text of page_template.h: PAGE/page.html, with each
# @FILE@ replaced by that file of the same folder.
cmake_minimum_required(VERSION 3.22)

file(READ ${PAGE}/page.html text)
string(REGEX MATCHALL "@[a-z_]+\\.[a-z]+@" marks "${text}")
foreach(mark IN LISTS marks)
  string(REPLACE "@" "" name ${mark})
  file(READ ${PAGE}/${name} part)
  string(REPLACE ${mark} "${part}" text "${text}")
endforeach()

file(WRITE ${OUTPUT}.new "#include \"mcts/report/page_template.h\"\n\n"
  "const char lora::mcts::kPageTemplate[] = R\"embedded(${text})embedded\";\n")
file(RENAME ${OUTPUT}.new ${OUTPUT})
