"""One file for each verb: parse, call, print. Only the dispatcher imports them."""
