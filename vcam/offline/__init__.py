"""Commands that process files: conversion, cut-outs and the demo."""
