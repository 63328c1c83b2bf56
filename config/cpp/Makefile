LDLIBS = -lpoplar -lpopops -lpoputil

main: main.cpp | smooth.gp

%.gp: %.cpp
	popc -O3 $< -o $@

.PHONY: clean
clean:
	$(RM) main smooth.gp
