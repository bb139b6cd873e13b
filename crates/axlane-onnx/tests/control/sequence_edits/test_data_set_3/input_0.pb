
list