"""Scripts for working on Seatrial: generators of checked-in files, a fuzzer and a browser."""
