package main

var faults = []fault{}
